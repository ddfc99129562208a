package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// runBenchmark runs the Go benchmark of c, whose binary is in folder.
func runBenchmark(ctx context.Context, folder string, c cell, d time.Duration) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second+10*d)
	defer cancel()
	binary := filepath.Join(folder, c.binary)
	out, err := exec.CommandContext(ctx, binary, "-test.run=^$", "-test.bench=^"+c.String()+"$", "-test.benchtime="+d.String()).CombinedOutput()
	if err != nil {
		return sample{}, fmt.Errorf("run %s: %w: %.500s", binary, err, out)
	}
	m := regexp.MustCompile(`\s([0-9.]+) ` + regexp.QuoteMeta(c.unit)).FindSubmatch(out)
	if m == nil {
		return sample{}, fmt.Errorf("%s has no %v that reports %s", binary, c, c.unit)
	}
	value, err := strconv.ParseFloat(string(m[1]), 64)
	return sample{Value: value}, err
}
