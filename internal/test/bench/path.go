package main

import (
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// A cell's mode lists those of its rounds. Each has the sender's, and then the
// receiver's if that differs. A socket's mode may have a " to " of its own.
const betweenRounds, betweenEnds = " or ", " to "

// addMode adds a round's mode to those of the earlier rounds.
func addMode(earlier, mode string) string {
	switch {
	case earlier == "":
		return mode
	case slices.Contains(strings.Split(earlier, betweenRounds), mode):
		return earlier
	}
	return earlier + betweenRounds + mode
}

// onRings reports for which ends the rings carried most of a round's traffic.
func onRings(mode string) (sender, receiver bool) {
	ends := strings.Split(mode, betweenEnds)
	return transport.OnRings(ends[0]), transport.OnRings(ends[len(ends)-1])
}

// keptToRings reports whether the rings carried every round, at each end that runs c's transport.
func keptToRings(c cell, modes string) bool {
	for mode := range strings.SplitSeq(modes, betweenRounds) {
		sender, receiver := onRings(mode)
		if !sender && c.test != agent.Peers || !receiver && c.receiver == "" {
			return false
		}
	}
	return true
}

// path shortens a cell's modes to what carried its traffic.
func path(modes string) string {
	if modes == "" {
		return ""
	}
	names := map[bool]string{false: "socket", true: "rings"}
	paths := ""
	for mode := range strings.SplitSeq(modes, betweenRounds) {
		sender, receiver := onRings(mode)
		name := names[sender]
		if receiver != sender {
			name += betweenEnds + names[receiver]
		}
		paths = addMode(paths, name)
	}
	return paths
}

// paths names what carried the two sides of t.
func (t target) paths(f figures) string {
	a, b := path(f[t.a].Mode), path(f[t.b].Mode)
	if b == "" || b == a {
		return a
	}
	return a + " ÷ " + b
}
