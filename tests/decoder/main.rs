//! The `generate` example on tiny random models, with no network.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../../examples/generate/main.rs"]
mod generate;

mod command;
mod folders;
mod forms;
mod hub;
mod refusals;
mod templates;
mod text;
mod tiny;

#[track_caller]
fn assert_fails_with<T>(result: anyhow::Result<T>, expected: &str) {
    let Err(error) = result else { panic!("no error, where one should say {expected:?}") };
    let message = format!("{error:#}");
    assert!(message.contains(expected), "{message:?} does not say {expected:?}");
}
