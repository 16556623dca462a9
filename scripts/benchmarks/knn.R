# The kNN study in SimDesign, with all filters in one tall matrix. Usage: Rscript knn.R TRIALS
# It prints the seconds spent simulating, on one core.
suppressMessages(library(SimDesign))

signals <- list(
  sine = function(x) sin(2 * pi * x),
  heavisine = function(x) 4 * sin(4 * pi * x) - sign(x - 0.3) - sign(0.72 - x),
  wave = function(x) 0.5 + 0.2 * cos(4 * pi * x) + 0.1 * cos(24 * pi * x)
)
design <- createDesign(signal = names(signals), variance = c(0.2, 0.5, 1, 1.5, 2), n = c(30, 50, 100))

complements <- function(n) {
  ranks <- t(apply(abs(outer(1:n, 1:n, "-")), 1, rank, ties.method = "first"))
  do.call(rbind, lapply(1:(n %/% 2), function(k) diag(n) - (ranks <= k) / k))
}
fixed <- list(signals = signals, tall = sapply(c("30", "50", "100"), function(n) complements(as.integer(n))))

generate <- function(condition, fixed_objects) {
  truth <- fixed_objects$signals[[condition$signal]]((1:condition$n) / condition$n)
  noise <- rnorm(condition$n, sd = sqrt(condition$variance))
  list(y = truth / sqrt(mean(truth^2)) + noise, noise = noise)
}

analyse <- function(condition, dat, fixed_objects) {
  n <- condition$n
  tall <- fixed_objects$tall[[as.character(n)]]
  residuals <- matrix(tall %*% dat$y, n)
  risks <- colSums(residuals^2) + 2 * condition$variance * n / seq_len(ncol(residuals))
  weights <- exp((min(risks) - risks) / (4 * condition$variance))
  weights <- weights / sum(weights)
  error <- function(gap) sqrt(sum((dat$noise - gap)^2))
  c(
    ERM = error(residuals[, which.min(risks)]),
    EWA = error(residuals %*% weights),
    SEWA = error(crossprod(tall, as.vector(residuals) * rep(weights, each = n)))
  )
}

summarise <- function(condition, results, fixed_objects) c(sapply(results, median), sapply(results, IQR))

seconds <- system.time(runSimulation(
  design, as.integer(commandArgs(TRUE)[1]), generate, analyse, summarise,
  fixed_objects = fixed, save = FALSE, verbose = FALSE, progress = FALSE
))
cat(seconds[["elapsed"]], "\n")
