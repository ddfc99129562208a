package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

var costLine = regexp.MustCompile(`(?m)\s([0-9.]+) ns/op`)

// runCost runs the Go benchmark BenchmarkCost<name> of a test binary, and returns
// its nanoseconds.
func runCost(ctx context.Context, binary, name string, d time.Duration) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second+10*d)
	defer cancel()
	out, err := exec.CommandContext(ctx, binary, "-test.run=^$", "-test.bench=^BenchmarkCost"+name+"$", "-test.benchtime="+d.String()).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("run %s: %w: %.500s", binary, err, out)
	}
	m := costLine.FindSubmatch(out)
	if m == nil {
		return 0, fmt.Errorf("%s has no BenchmarkCost%s", binary, name)
	}
	return strconv.ParseFloat(string(m[1]), 64)
}
