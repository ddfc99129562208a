package main

import (
	"slices"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
)

// yardsticks are the transports and benchmarks that run none of the library's code.
var yardsticks = []string{"udp", "udp-spin", "mmsg", "mmsg-poll", "gso", "Copy"}

// noSlower holds a figure of c against the same on the base commit.
func noSlower(c cell, f figure) target {
	if f == wait { // only a unit, which a ratio does not have
		f = usual
	}
	isRate := f == usual && (c.test == agent.Rate || c.test == agent.Peers)
	return target{a: c, b: c.onBase(), figure: f, bound: 1, atMost: !isRate}
}

// againstBase turns rows into a comparison with the base commit: each figure of the
// library that they read, once.
func againstBase(chosen []row) []row {
	var compared []row
	seen := map[target]bool{}
	for _, r := range chosen {
		var targets []target
		add := func(c cell, f figure) {
			t := noSlower(c, f)
			if c != (cell{}) && !slices.Contains(yardsticks, c.transport) && !seen[t] {
				seen[t] = true
				targets = append(targets, t)
			}
		}
		for _, t := range r.targets {
			for _, c := range []cell{t.a, t.b, t.extra} {
				add(c, t.figure)
			}
		}
		for _, c := range r.beside {
			add(c, usual)
		}
		compared = append(compared, row{name: r.name, title: r.title, targets: targets})
	}
	return compared
}
