//! `tidewire check --trial`: writes to a scratch table, captures it with the real source, and compares.
//!
//! Every expected value is the server's own text, which is selected before and after each write. No decoder has a part
//! in it. A row with a new key, the *marker*, is inserted after each step. Once a log has delivered the marker, it has
//! delivered all that it will for that step, so a missing or an extra change shows without a wait.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `columns`, `steps` | The types with their edge values, and what is done to the table |
//! | `time_limit`, `entry` | The limit on each wait, and the form in which changes are compared |
//! | `scrub`, `report` | Removing names from errors, and the report's text |
//! | `scratch`, `capture` | Writing and selecting by SQL, and reading with the source |
//! | `run` | The order of all that, and dropping the table |

mod capture;
mod columns;
mod entry;
mod report;
mod run;
mod scratch;
mod scrub;
mod steps;
mod time_limit;

pub use self::report::TrialReport;
pub use self::run::run_trial;
