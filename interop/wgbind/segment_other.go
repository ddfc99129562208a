//go:build !linux

package wgbind

// Only Linux has UDP_SEGMENT.
const longestRun = 1

func segmentsOf(int) []byte { return nil }
