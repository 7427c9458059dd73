//! Times an upload and a compute job of equal duration: each alone, and then both at once on two streams.

use crate::common::{self, Options, Outcome};
use lapilli::Device;

pub const CASES: [&str; 3] = ["overlap_upload", "overlap_compute", "overlap_both"];

pub fn run(Options { sizes, .. }: &Options) -> Outcome {
    let device = Device::builder().allow_software(true).streams(2).build()?;
    let streams: Vec<_> = device.streams().collect();
    let (sent, copied) = (common::pattern(sizes.transfer, 4), common::pattern(sizes.copy, 5));
    let mut pinned = device.pinned::<u8>(sent.len())?;
    pinned.as_mut_slice()?.copy_from_slice(&sent);
    let mut uploaded = streams[0].zeros::<u8>(sent.len())?;
    let (from, mut to) = (streams[1].upload(&copied)?, streams[1].zeros::<u8>(copied.len())?);

    // The compute job is `copies` dispatches of the copy kernel. Each measurement ends by checking the results.
    let mut time = |uploads: bool, copies: usize| -> Outcome<f64> {
        streams[0].fill(&mut uploaded, 0)?;
        streams[1].fill(&mut to, 0)?;
        let seconds = common::median_seconds(9, || {
            if uploads {
                streams[0].write_pinned(&pinned, 0, &mut uploaded)?;
            }
            (0..copies).try_for_each(|_| streams[1].copy(&from, &mut to))?;
            Ok(streams.iter().try_for_each(|stream| stream.finish())?)
        })?;
        common::check(
            "overlap",
            (!uploads || streams[0].to_vec(&uploaded)? == sent) && (copies == 0 || streams[1].to_vec(&to)? == copied),
        )?;
        Ok(seconds)
    };
    let upload = time(true, 0)?;
    let copies = (20.0 * upload / time(false, 20)?).round().max(1.0) as usize;
    for (case, seconds) in CASES.into_iter().zip([upload, time(false, copies)?, time(true, copies)?]) {
        common::report(case, 1e3 * seconds, "ms");
    }
    Ok(())
}
