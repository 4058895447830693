"""The MLflow pyfunc format for every model kind. Registered models name this module as their loader: do not move it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

import mlflow.pyfunc
import pandas as pd
import yaml
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from mfg_ops import serialization
from mfg_ops.cells.frames import parse_columns
from mfg_ops.errors import MfgOpsError
from mfg_ops.files import ReadOptions
from mfg_ops.registry.entities import ARCHIVE_FILE_NAME, CellFormats

if TYPE_CHECKING:
    from mfg_ops.kinds import Predictor

ENVIRONMENT_FILE_NAME = "python_env.yaml"
REQUIREMENTS_FILE_NAME = "requirements.txt"
DISTRIBUTION_NAME = "mfg-ops"


@dataclass(frozen=True)
class PyfuncModel:
    """The adapter from a `Predictor` to MLflow's pyfunc interface."""

    predictor: Predictor
    cell_formats: CellFormats

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return the predictions for rows as they are in the source. MLflow requires `params`, which is unused."""
        options = self.predictor.extend_read_options(ReadOptions())
        numeric_columns = options.known_columns - options.categorical_columns - options.time_columns
        units = {name: self.cell_formats.units.get(name) for name in numeric_columns}
        return self.predictor.predict_frame(parse_columns(model_input, units, self.cell_formats.sentinels))


def save_model(
    estimator: Any, input_example: pd.DataFrame, output_directory: Path, cell_formats: CellFormats | None = None
) -> None:
    """Write a fitted `estimator` to `output_directory` in MLflow's model format.

    `mlflow.pyfunc.save_model` is not used, because it scans every installed package and copies project files from
    the working directory.

    Raises
    ------
    MfgOpsError
        If the saved model and `estimator` give different predictions for `input_example`.
    """
    from mfg_ops.kinds import create_predictor

    predictor = create_predictor(estimator)
    library_versions = serialization.get_library_versions()
    (output_directory / ARCHIVE_FILE_NAME).write_bytes(serialization.dumps(estimator))
    _write_environment_files(library_versions, output_directory)

    # MLflow's column types reject a missing value in an integer column, and an integer in a double column. The
    # signature therefore lists only the names, and the estimator validates the values.
    signature = ModelSignature(Schema([ColSpec(AnyType(), name) for name in predictor.input_columns]))
    metadata: dict[str, Any] = {
        "mfg_ops_version": library_versions[DISTRIBUTION_NAME],
        "format": serialization.FORMAT_VERSION,
    }
    metadata["cell_formats"] = asdict(cell_formats or CellFormats())
    model = Model(signature=signature, metadata=metadata)
    mlflow.pyfunc.add_to_model(model, loader_module=__name__, data=ARCHIVE_FILE_NAME, python_env=ENVIRONMENT_FILE_NAME)
    model.save(output_directory / "MLmodel")
    _verify_saved_model(output_directory, predictor, input_example)


def _write_environment_files(library_versions: dict[str, str], output_directory: Path) -> None:
    """Write the pinned requirements, without mfg-ops: a public index could serve another package of that name."""
    requirements = [f"mlflow=={mlflow.__version__}"]
    requirements += [f"{name}=={version}" for name, version in library_versions.items() if name != DISTRIBUTION_NAME]
    (output_directory / REQUIREMENTS_FILE_NAME).write_text("\n".join(requirements))
    environment = {
        "python": python_version(),
        "build_dependencies": ["pip"],
        "dependencies": [f"-r {REQUIREMENTS_FILE_NAME}"],
    }
    (output_directory / ENVIRONMENT_FILE_NAME).write_text(yaml.safe_dump(environment))


def _verify_saved_model(model_directory: Path, predictor: Predictor, input_example: pd.DataFrame) -> None:
    saved_model = mlflow.pyfunc.load_model(str(model_directory), suppress_warnings=True)
    try:
        pd.testing.assert_frame_equal(saved_model.predict(input_example), predictor.predict_frame(input_example))
    except AssertionError:
        raise MfgOpsError(
            "The saved model and the trained model give different predictions, so the model was not registered."
        ) from None


def _load_pyfunc(path: str) -> PyfuncModel:
    """Load the model archive at `path`. MLflow calls this function by name."""
    from mfg_ops.kinds import load_predictor

    metadata = Model.load(Path(path).parent).metadata or {}
    return PyfuncModel(load_predictor(Path(path).read_bytes()), CellFormats(**metadata.get("cell_formats", {})))
