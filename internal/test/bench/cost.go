package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
)

var costLine = regexp.MustCompile(`(?m)^BenchmarkCost(\w+)(?:-\d+)?\s+\d+\s+([0-9.]+) ns/op`)

// costs runs the Go benchmarks BenchmarkCost… of a test binary in turn, once a
// round. Their rounds are nanoseconds a datagram.
func costs(ctx context.Context, binary string, rounds int, d time.Duration) ([]perf.Result, error) {
	var results []perf.Result
	for round := range rounds {
		out, err := exec.CommandContext(ctx, binary, "-test.run=^$", "-test.bench=^BenchmarkCost", "-test.benchtime="+d.String()).CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("run %s: %w: %s", binary, err, out)
		}
		for i, m := range costLine.FindAllSubmatch(out, -1) {
			ns, err := strconv.ParseFloat(string(m[2]), 64)
			if err != nil {
				return nil, err
			}
			if round == 0 {
				results = append(results, perf.Result{Test: cost, Transport: string(m[1])})
			}
			results[i].Rounds = append(results[i].Rounds, ns)
		}
	}
	return results, nil
}
