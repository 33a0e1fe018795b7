//! Collective algorithms of ccl-rs, as checked schedules.
