package nettest

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// NoLeaks fails the test if, after its other cleanups, the process has a
// goroutine, a descriptor or a socket mapping that it lacks now. Call it first,
// and not in parallel tests.
func NoLeaks(t testing.TB) {
	t.Helper()
	// The runtime opens its poller's descriptors for the first pollable file.
	r, w, err := os.Pipe()
	Check(t, err)
	Check(t, errors.Join(r.Close(), w.Close()))
	goroutines, before := goleak.IgnoreCurrent(), held(t)
	t.Cleanup(func() {
		var err error
		if !eventually(func() bool { err = goleak.Find(goroutines); return err == nil }) {
			t.Error(err)
		}
		var extra []string
		if !eventually(func() bool {
			now := held(t)
			maps.DeleteFunc(now, func(what string, n int) bool { return n <= before[what] })
			extra = slices.Sorted(maps.Keys(now))
			return len(extra) == 0
		}) {
			t.Errorf("leaked: %s", strings.Join(extra, ", "))
		}
	})
}

// held counts descriptors and mapped rings by what they refer to.
func held(t testing.TB) map[string]int {
	t.Helper()
	count := map[string]int{}
	fds, err := os.ReadDir("/proc/self/fd")
	Check(t, err)
	for _, fd := range fds {
		// The listing's own descriptor is gone by now.
		if target, err := os.Readlink("/proc/self/fd/" + fd.Name()); err == nil {
			count["descriptor "+target]++
		}
	}
	mappings, err := os.ReadFile("/proc/self/maps")
	Check(t, err)
	for field := range strings.FieldsSeq(string(mappings)) {
		if strings.HasPrefix(field, "socket:") {
			count["mapping of "+field]++
		}
	}
	return count
}
