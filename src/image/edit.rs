//! The settings of a whole edit, as plain data.

use super::window::Window;
use super::{Adjustments, Eye, Finish, Haze, Mask, Noise, Warp, finish::MAX_MASKS};

/// The settings of every stage of a [`Pipeline`](super::Pipeline), in the order in which the stages apply. The default
/// changes nothing. Eyes and masks use the target's coordinates, after the warp.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Edit {
    /// As for [`warp`](super::warp()), so the target must keep the source's alpha. Without a warp, the target must have
    /// the source's size.
    pub warp: Option<Warp>,
    /// As for [`white_balance`](super::white_balance).
    pub gains: [f32; 3],
    /// As for [`remove_red_eye`](super::remove_red_eye).
    pub eyes: Vec<Eye>,
    /// As for [`dehaze`](super::dehaze).
    pub haze: Option<Haze>,
    /// As for [`denoise`](super::denoise).
    pub noise: Option<Noise>,
    /// Up to 8 masks, each with its adjustments.
    pub locals: Vec<Local>,
    /// As for [`finish`](super::finish()).
    pub finish: Finish,
}

impl Default for Edit {
    fn default() -> Self {
        let (eyes, locals, finish) = Default::default();
        Self { warp: None, gains: [1.0; 3], eyes, haze: None, noise: None, locals, finish }
    }
}

/// Adjustments that apply under a mask.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Local {
    /// Where the adjustments apply.
    pub mask: Mask,
    /// Added to the whole image's adjustments, weighted by the mask.
    pub adjustments: Adjustments,
}

impl Local {
    /// Pairs a mask with its adjustments.
    pub fn new(mask: Mask, adjustments: Adjustments) -> Self {
        Self { mask, adjustments }
    }
}

/// The index of each stage in [`Windows`]. Mask `i` is at `MASKS + i`.
pub const HAZE: usize = 0;
pub const NOISE: usize = 1;
pub const FINISH: usize = 2;
pub const MASKS: usize = 3;

/// The two filter windows of each stage, or `None` for those that the edit does not use.
pub type Windows = [[Option<Window>; 2]; MASKS + MAX_MASKS];

impl Edit {
    pub(super) fn windows(&self) -> Windows {
        let both = |windows: Option<[Window; 2]>| windows.map_or([None; 2], |windows| windows.map(Some));
        std::array::from_fn(|stage| match stage {
            HAZE => both(self.haze.map(Haze::windows)),
            NOISE => both(self.noise.map(Noise::windows)),
            FINISH => both(Some(self.finish.windows())),
            _ => self.locals.get(stage - MASKS).map_or([None; 2], |local| local.mask.windows()),
        })
    }
}
