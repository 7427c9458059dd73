//! Rectangles of pixels.

/// A half-open rectangle: `right` and `bottom` are excluded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    pub left: u32,
    pub top: u32,
    pub right: u32,
    pub bottom: u32,
}

impl Rect {
    pub fn of([width, height]: [u32; 2]) -> Self {
        Self { left: 0, top: 0, right: width, bottom: height }
    }

    pub fn width(self) -> u32 {
        self.right - self.left
    }

    pub fn height(self) -> u32 {
        self.bottom - self.top
    }

    pub fn size(self) -> [u32; 2] {
        [self.width(), self.height()]
    }

    pub fn pixels(self) -> u64 {
        u64::from(self.width()) * u64::from(self.height())
    }

    pub fn transposed(self) -> Self {
        Self { left: self.top, top: self.left, right: self.bottom, bottom: self.right }
    }

    /// This rectangle with a margin on each side, clipped to an image of the given size.
    pub fn grown(self, [across, down]: [u32; 2], [width, height]: [u32; 2]) -> Self {
        Self {
            left: self.left.saturating_sub(across),
            top: self.top.saturating_sub(down),
            right: self.right.saturating_add(across).min(width),
            bottom: self.bottom.saturating_add(down).min(height),
        }
    }

    /// The ways to halve the rectangle: into upper and lower, and then into left and right. A split with an empty half
    /// is omitted.
    pub fn halves(self) -> impl Iterator<Item = [Self; 2]> {
        let (x, y) = (self.left + self.width() / 2, self.top + self.height() / 2);
        let halves = [
            [Self { bottom: y, ..self }, Self { top: y, ..self }],
            [Self { right: x, ..self }, Self { left: x, ..self }],
        ];
        halves.into_iter().filter(|[first, _]| first.pixels() > 0)
    }
}
