package main

import (
	"slices"
	"strings"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// path shortens a run's mode to what carried most of its traffic. The mode has the
// sender's, and then the receiver's if that differs. A socket's may have a " to " of its own.
func path(mode string) string {
	names := map[bool]string{false: "socket", true: "rings"}
	ends := strings.Split(mode, " to ")
	sender := names[transport.OnRings(ends[0])]
	receiver := names[transport.OnRings(ends[len(ends)-1])]
	if sender == receiver {
		return sender
	}
	return sender + " to " + receiver
}

// paths lists those that the rounds of c took.
func (f figures) paths(c cell) string {
	var paths []string
	for _, s := range f[c] {
		if !slices.Contains(paths, s.Path) {
			paths = append(paths, s.Path)
		}
	}
	return strings.Join(paths, " or ")
}
