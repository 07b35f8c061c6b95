//! The record of one publication of the models.
