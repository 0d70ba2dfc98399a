"""Seeded simulations of groups, segments, audits and label budgets, with a known truth."""

from benchmarks.traffic import audits, rules, scale

TABLES = {
    "groups": rules.group_table,
    "segments": rules.segment_table,
    "budget": rules.budget_table,
    "alarms": audits.false_alarm_table,
    "delays": audits.delay_table,
    "scores": audits.comparison_table,
    "scale": scale.scale_table,
}
