//! What a run on the device must show.

use crate::tools::{DEVICE, ModelFile, Rows, Run};

/// Both sides round to `f16`, in different places. `sensitivity` shows that a mistake goes well past this.
pub const TOLERANCE: f64 = 5e-3;

/// The scheduler cuts the name of a back end to this length.
const NAME_LEN: usize = 5;

#[track_caller]
pub fn assert_agrees(file: &ModelFile, run: Run, expected: &Rows) {
    println!("{run:?}");
    let (rows, log) = file.on_device(run);
    assert_no_fallback(&log);
    assert_close(&rows, expected);
}

#[track_caller]
pub fn assert_close(rows: &Rows, expected: &Rows) {
    let errors = errors(rows, expected);
    println!("the largest error is {:.1e}", errors.iter().copied().fold(0.0, f64::max));
    assert!(errors.iter().all(|&error| error < TOLERANCE), "the tokens' errors are {errors:.4?}");
}

/// For each token, the length of the difference over the length of what was expected.
pub fn errors(rows: &Rows, expected: &Rows) -> Vec<f64> {
    assert!(!rows.is_empty() && rows.len() == expected.len(), "{} tokens, not {}", rows.len(), expected.len());
    let error = |(row, expected): (&Vec<f32>, &Vec<f32>)| {
        let difference: f64 = row.iter().zip(expected).map(|(a, b)| f64::from(a - b).powi(2)).sum();
        (difference / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()).sqrt()
    };
    rows.iter().zip(expected).map(error).collect()
}

/// Reads lines such as `node #  4 (   MUL_MAT):   Qcur-0 (   1K) [  CPU   ] use=1,c=1:  blk.0.attn_q.weight (…`.
#[track_caller]
fn assert_no_fallback(log: &str) {
    let is_on_device = |node: &str| node.split_once('[').is_some_and(|(_, rest)| rest.starts_with(&DEVICE[..NAME_LEN]));
    // llama.cpp keeps the tables of the input on the host.
    let is_embedding = |node: &str| node.contains("GET_ROWS") && node.contains("_embd.weight");
    let (on_device, mut fallbacks): (Vec<_>, Vec<_>) =
        log.lines().filter(|line| line.starts_with("node #")).partition(|node| is_on_device(node));
    fallbacks.retain(|node| !is_embedding(node));
    let refusals: Vec<_> = log.lines().filter(|line| line.contains("cannot compute")).collect();
    assert!(fallbacks.is_empty(), "not on the device:\n{}\n{}", fallbacks.join("\n"), refusals.join("\n"));
    assert!(!on_device.is_empty(), "the scheduler listed no node on the device");

    // A weight that was left on the host would cut the graph wherever it is used. BERT has several embeddings.
    let most = if log.contains("position_embd") { 4 } else { 2 };
    assert!(
        log.contains("## SPLIT #1:") && !log.contains(&format!("## SPLIT #{most}:")),
        "the graph has too many parts"
    );
}
