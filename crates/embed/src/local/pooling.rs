//! From a vector for each token to one for the text.

use icesync_api::config::Pooling;

/// `tokens` holds at least one vector, and none of padding.
pub fn pool(pooling: Pooling, tokens: &[f32], dimension: usize) -> Vec<f32> {
    let fold = |combine: fn(f32, f32) -> f32| {
        let mut pooled = tokens[..dimension].to_vec();
        for token in tokens.chunks_exact(dimension).skip(1) {
            pooled.iter_mut().zip(token).for_each(|(pooled, x)| *pooled = combine(*pooled, *x));
        }
        pooled
    };
    match pooling {
        Pooling::Cls => tokens[..dimension].to_vec(),
        Pooling::LastToken => tokens[tokens.len() - dimension..].to_vec(),
        Pooling::Max => fold(f32::max),
        Pooling::Mean => {
            let count = (tokens.len() / dimension) as f32;
            fold(|sum, x| sum + x).into_iter().map(|sum| sum / count).collect()
        }
    }
}

pub fn normalize(vector: &mut [f32]) {
    let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt();
    vector.iter_mut().for_each(|x| *x /= length);
}
