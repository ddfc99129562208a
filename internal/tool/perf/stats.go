package perf

import "slices"

// Quantile interpolates between the values, of which there is at least one.
func Quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	below := int(at)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}

// Median is the middle value.
func Median(values []float64) float64 { return Quantile(values, 0.5) }

// Ratios divides each round's figure by another's of the same round.
func Ratios(a, b []float64) []float64 {
	out := make([]float64, min(len(a), len(b)))
	for i := range out {
		out[i] = ratio(a[i], b[i])
	}
	return out
}

// ratio is a/b, but 0 where that is no number: JSON has no way to write one.
func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}
