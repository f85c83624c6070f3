from logitkit.inference.subgroups import COUNTS, OVERALL, RESULTS, subgroup_factor, subgroup_table

__all__ = ["COUNTS", "OVERALL", "RESULTS", "subgroup_factor", "subgroup_table"]  # TEMPORARY
