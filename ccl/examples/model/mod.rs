//! The two-layer network that the examples train, and its data.

use ccl::Communicator;
use fastrand::Rng;
use std::array;
use std::error::Error;

const INPUTS: usize = 4;
const HIDDEN: usize = 16;
const BATCH: usize = 256;
pub const STEPS: usize = 300;
const LEARNING_RATE: f32 = 0.1;
/// The ranks add the same terms as one process, but in another order, so the weights differ by rounding.
const TOLERANCE: f32 = 1e-4;

/// For each hidden unit: its weights for the inputs, then the output's weight for it.
pub type Weights = [[f32; INPUTS + 1]; HIDDEN];

pub struct Sample {
    features: [f32; INPUTS],
    target: f32,
}

/// This rank's share of the gradient. The ranks' average is the whole batch's, however many they are.
pub fn own_gradient(world: &Communicator, weights: &Weights, batch: &[Sample]) -> Weights {
    let (rank, ranks) = (world.rank(), world.size());
    // Shards may differ in length. Dividing by their mean length gives every sample the same weight.
    gradient(weights, &batch[rank * BATCH / ranks..(rank + 1) * BATCH / ranks], BATCH as f32 / ranks as f32)
}

/// Checks all ranks' weights against those of one process that trains on the whole batch.
pub fn check(world: &Communicator, weights: &Weights, batch: &[Sample]) -> Result<(), Box<dyn Error>> {
    let mut replicas = vec![Weights::default(); world.size()];
    world.gather((weights.as_flattened(), replicas.as_flattened_mut().as_flattened_mut()), 0)?;
    if world.rank() == 0 { compare_with_one_process(&replicas, batch) } else { Ok(()) }
}

fn compare_with_one_process(replicas: &[Weights], batch: &[Sample]) -> Result<(), Box<dyn Error>> {
    let mut alone = random_weights(0);
    let (first_loss, last_loss) = (loss(&alone, batch), loss(&replicas[0], batch));
    for _ in 0..STEPS {
        let gradient = gradient(&alone, batch, BATCH as f32);
        descend(&mut alone, &gradient);
    }
    let pairs = replicas[0].as_flattened().iter().zip(alone.as_flattened());
    let gap = pairs.map(|(shared, alone)| (shared - alone).abs()).fold(0.0, f32::max);
    let bits = |weights: &Weights| weights.map(|unit| unit.map(f32::to_bits));
    let identical = replicas.iter().all(|replica| bits(replica) == bits(&replicas[0]));

    println!("Loss in {STEPS} steps: from {first_loss:.4} to {last_loss:.4}");
    println!("Largest difference from one process's weights: {gap:.1e} (tolerance {TOLERANCE:.0e})");
    println!("All {} replicas have the same bits: {identical}", replicas.len());
    let passed = last_loss < first_loss / 10.0 && gap <= TOLERANCE && identical;
    if passed { Ok(()) } else { Err("data-parallel training went wrong".into()) }
}

pub fn synthetic_batch() -> Vec<Sample> {
    let mut random = Rng::with_seed(u64::MAX);
    let sample =
        |features @ [a, b, c, d]: [f32; INPUTS]| Sample { features, target: (2.0 * a - b).sin() + c - d };
    (0..BATCH).map(|_| sample(array::from_fn(|_| 2.0 * random.f32() - 1.0))).collect()
}

pub fn random_weights(seed: u64) -> Weights {
    let mut random = Rng::with_seed(seed);
    array::from_fn(|_| array::from_fn(|_| random.f32() - 0.5))
}

/// The hidden units' activations, and how far the output is above the target.
fn forward(weights: &Weights, sample: &Sample) -> ([f32; HIDDEN], f32) {
    let hidden = weights.map(|unit| sample.features.iter().zip(unit).map(|(x, w)| x * w).sum::<f32>().tanh());
    let output: f32 = hidden.iter().zip(weights).map(|(activation, unit)| activation * unit[INPUTS]).sum();
    (hidden, output - sample.target)
}

/// The mean squared error.
fn loss(weights: &Weights, samples: &[Sample]) -> f32 {
    samples.iter().map(|sample| forward(weights, sample).1.powi(2)).sum::<f32>() / samples.len() as f32
}

/// The gradient of the sum of squared errors, over `divisor`.
fn gradient(weights: &Weights, samples: &[Sample], divisor: f32) -> Weights {
    let mut gradient = Weights::default();
    for sample in samples {
        let (hidden, error) = forward(weights, sample);
        let output_slope = 2.0 * error / divisor;
        for ((slopes, unit), activation) in gradient.iter_mut().zip(weights).zip(hidden) {
            let unit_slope = output_slope * unit[INPUTS] * (1.0 - activation * activation);
            slopes.iter_mut().zip(sample.features).for_each(|(slope, x)| *slope += unit_slope * x);
            slopes[INPUTS] += output_slope * activation;
        }
    }
    gradient
}

pub fn descend(weights: &mut Weights, gradient: &Weights) {
    for (weight, slope) in weights.as_flattened_mut().iter_mut().zip(gradient.as_flattened()) {
        *weight -= LEARNING_RATE * slope;
    }
}
