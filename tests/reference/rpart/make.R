# Writes a synthetic table with missing values, and the splits and predictions of rpart.
# Run it in this directory: Rscript make.R
library(rpart)
set.seed(1)
n <- 450
latent <- rnorm(n)
add_noise <- function(noise_sd) round(5 * (latent + rnorm(n, sd = noise_sd)))
x <- data.frame(a = add_noise(0.3), b = -add_noise(0.5), c = add_noise(0.7), d = add_noise(0.9), e = -add_noise(1.1), f = add_noise(1.3), g = add_noise(9))
x$kind <- cut(add_noise(0.5), c(-Inf, -5, -2, 1, 4, Inf), c("s", "p", "t", "q", "r"))
y <- round((x$a > 0) * 2 + x$c / 8 + (x$kind %in% c("p", "q")) + x$g / 60 + rnorm(n, sd = 0.3), 3)
is_new <- seq_len(n) > 350
for (name in names(x)) x[runif(n) < ifelse(is_new, 0.55, 0.15), name] <- NA
x[is_new, 1:7] <- x[is_new, 1:7] + 0.25  # avoids the thresholds, because rpart sends an equal value right
table <- cbind(x, y)

control <- rpart.control(cp = 0, usesurrogate = 2, surrogatestyle = 0, maxdepth = 3, minsplit = 40, minbucket = 12, xval = 0, maxcompete = 0)
tree <- rpart(y ~ ., table[!is_new, ], control = control)
write.csv(cbind(table, is_new, rpart = predict(tree, table)), "table.csv", row.names = FALSE, quote = FALSE, na = "")

internal_nodes <- tree$frame[tree$frame$var != "<leaf>", ]
splits <- data.frame(
  node_rows = rep(internal_nodes$n, 1 + internal_nodes$nsurrogate),
  feature = rownames(tree$splits),
  threshold = ifelse(abs(tree$splits[, "ncat"]) == 1, tree$splits[, "index"], NA)
)
write.csv(splits, "splits.csv", row.names = FALSE, quote = FALSE, na = "")
