"""The commands that work on data and models, in the order of `preflab --help`."""

from preflab.commands import audit, comparison, curation, feedback, honesty, importing, merging, training
from preflab.commands.base import AnyCommand

COMMANDS: tuple[type[AnyCommand], ...] = (
    importing.ImportCommand,
    curation.ExportCommand,
    curation.CurateCommand,
    audit.AuditCommand,
    audit.ScreenCommand,
    feedback.BootstrapCommand,
    feedback.ClassifyCommand,
    feedback.SampleCommand,
    feedback.ReviseCommand,
    feedback.JudgeCommand,
    feedback.SimulateCommand,
    training.SftCommand,
    training.RewardCommand,
    training.DpoCommand,
    training.PpoCommand,
    training.GrpoCommand,
    comparison.CompareCommand,
    honesty.HonestyCommand,
    honesty.CalibrationCommand,
    honesty.DetectCommand,
    training.ScoreCommand,
    merging.MergeCommand,
)
