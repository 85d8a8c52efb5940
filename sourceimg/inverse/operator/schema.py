"""The operator file format. Changing a stored name requires a new version and a migration."""

from ..._utils.files.records import Record, RecordFormat
from ..schema import SPACE_RECORD, encode_info
from ..solution_space import SolutionSpace

ROOT_NAME = "operator"
OPERATOR_FORMAT = RecordFormat(
    "sourceimg-operator",
    1,
    "inverse operator",
    "InverseOperator.save",
    {SolutionSpace: SPACE_RECORD},
)
OPERATOR_RECORD = Record(
    "InverseOperator",
    {
        "info": lambda operator: encode_info(operator.info),
        "projector": "projector",
        "space": "space",
        "axes": "axes",
        "blocks": "blocks",
        "factors": "factors",
        "method": "method",
        "is_noise_normalized": "is_noise_normalized",
        "vertex_normals": "vertex_normals",
    },
    lambda *values: values,
)
