//! Interpolates tone curves.

#![forbid(unsafe_code)]

/// Evaluates the monotone cubic interpolant of Fritsch and Butland at `x`. It never overshoots the points, and is
/// constant beyond the outermost ones. There must be at least two points, in ascending order of x.
pub fn height(points: &[[f32; 2]], x: f32) -> f32 {
    let last = points.len() - 1;
    let index = points.partition_point(|point| point[0] <= x).clamp(1, last) - 1;
    let width = |index: usize| points[index + 1][0] - points[index][0];
    let rise = |index: usize| (points[index + 1][1] - points[index][1]) / width(index);
    let slope = |index: usize| {
        if index == 0 || index == last {
            return rise(index.min(last - 1));
        }
        let (before, after) = (rise(index - 1), rise(index));
        let weights = [2.0 * width(index) + width(index - 1), width(index) + 2.0 * width(index - 1)];
        if before * after > 0.0 { (weights[0] + weights[1]) / (weights[0] / before + weights[1] / after) } else { 0.0 }
    };
    let t = ((x - points[index][0]) / width(index)).clamp(0.0, 1.0);
    let (start, end, mean) = (slope(index), slope(index + 1), rise(index));
    points[index][1]
        + width(index) * t * (start + t * (3.0 * mean - 2.0 * start - end + t * (start + end - 2.0 * mean)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curve_meets_its_points_and_never_falls_between_rising_ones() {
        let points = [[0.1, 0.0], [0.2, 0.6], [0.25, 0.61], [0.6, 0.61], [0.9, 1.0]];
        assert!(points.iter().all(|&[x, y]| (height(&points, x) - y).abs() < 1e-6));
        let heights: Vec<_> = (0..=1000).map(|step| height(&points, step as f32 / 1000.0)).collect();
        assert!(heights.windows(2).all(|pair| pair[1] >= pair[0] - 1e-6));
        assert!(heights[0] == 0.0 && (heights[1000] - 1.0).abs() < 1e-6);
    }
}
