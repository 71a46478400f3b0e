"""Train a `ClassGAN`, whose latents are principal components of photos' features.

Half of each batch must reconstruct its photo. The other half is drawn from its class's Gaussian,
and only has to convince the critics. Without the reconstruction, training collapses to a few
images.
"""
