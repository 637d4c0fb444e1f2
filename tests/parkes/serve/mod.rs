//! `parkes serve`: starting, stopping and who gets in.
