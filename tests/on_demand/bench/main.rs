//! deflake's cost, each beside its floor. `make bench` runs these one at a time, on the release build.

mod diagnose;
mod job;
mod live;
mod machines;
mod peers;
