//! The data: points scattered along the arms of a spiral.

use std::f32::consts::TAU;

use fastrand::Rng;

pub const ARMS: usize = 3;
/// The number of revolutions of each arm.
const TURNS: f32 = 1.0;
const INNER_RADIUS: f32 = 0.3;
const OUTER_RADIUS: f32 = 3.0;
/// The fraction of the angle between two arms that one arm covers.
const THICKNESS: f32 = 0.6;

#[derive(Clone, Copy)]
pub struct Point {
    pub position: [f32; 2],
    pub arm: usize,
}

impl Point {
    pub fn random(random: &mut Rng) -> Self {
        let (arm, along) = (random.usize(..ARMS), random.f32());
        let radius = INNER_RADIUS + along * (OUTER_RADIUS - INNER_RADIUS);
        let angle = TAU * (along * TURNS + (arm as f32 + THICKNESS * random.f32()) / ARMS as f32);
        Self { position: [radius * angle.cos(), radius * angle.sin()], arm }
    }
}

/// A row of two coordinates for each point.
pub fn positions(points: &[Point]) -> Vec<f32> {
    points.iter().flat_map(|point| point.position).collect()
}

/// A one-hot row for each point.
pub fn targets(points: &[Point]) -> Vec<f32> {
    points.iter().flat_map(|point| (0..ARMS).map(|arm| f32::from(arm == point.arm))).collect()
}

/// The fraction of the points whose own arm has the highest score. A tie or a NaN counts as wrong.
pub fn accuracy(points: &[Point], scores: &[f32]) -> f64 {
    let is_right =
        |&(point, scores): &(&Point, &[f32])| (0..ARMS).all(|arm| arm == point.arm || scores[point.arm] > scores[arm]);
    points.iter().zip(scores.chunks(ARMS)).filter(is_right).count() as f64 / points.len() as f64
}
