//! Collective communication for distributed deep learning.
