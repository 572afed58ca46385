"""The [calibrate] table of a study file."""

import datetime

import pydantic


class CalibrateTable(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)

    data: str | None = None
    fit: dict[str, list[float]] | None = None
    columns: dict[str, str] | None = None
    interval: float | str | None = None
    start: str | datetime.date | None = None
    reporting: float | dict[str, float] | None = None
    noise: str | None = None
    dispersion: float | None = None
    schedules: list[str] | None = None
    realizations: int | None = None
    steps: int | None = None
    optimizer: str | None = None
    learning_rate: float | None = None
    estimator: str | None = None

    @pydantic.field_validator("schedules", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value
