"""Who sits in which cohort of a league. A cohort lies within one partition."""
