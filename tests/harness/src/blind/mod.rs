//! The blind benchmark: faults that a seed draws from real manifests and processes, and the score of deflake's answers.
//! docs/testing.md describes it.

mod actions;
mod draw;
mod edits;
mod manifests;
mod mutation;
mod runs;
mod score;
mod tables;

pub use self::draw::{FIRST_FINAL_SEED, draw};
pub use self::manifests::Manifests;
pub use self::mutation::*;
pub use self::runs::*;
pub use self::score::*;
pub use self::tables::*;
