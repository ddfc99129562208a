package deadline

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// rig runs on synctest's clock, so the tests can say exactly when a deadline passes.
type rig struct {
	Deadline
	t     *testing.T
	calls atomic.Int32
}

func (r *rig) in(d time.Duration) { r.Set(time.Now().Add(d)) }

func (r *rig) after(d time.Duration, passed bool, calls int32) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	if r.Passed() != passed || r.calls.Load() != calls {
		r.t.Errorf("Passed is %v after %d calls of OnPass, want %v and %d", r.Passed(), r.calls.Load(), passed, calls)
	}
}

func TestDeadline(t *testing.T) {
	const s = time.Second
	for name, steps := range map[string]func(*rig){
		"none":           func(r *rig) { r.after(time.Hour, false, 0) },
		"passes once":    func(r *rig) { r.in(s); r.after(s-1, false, 0); r.after(1, true, 1); r.after(time.Hour, true, 1) },
		"already passed": func(r *rig) { r.in(0); r.after(0, true, 0) },
		"moved later":    func(r *rig) { r.in(s); r.in(3 * s); r.after(3*s-1, false, 0); r.after(1, true, 1) },
		"moved earlier":  func(r *rig) { r.in(3 * s); r.in(s); r.after(s, true, 1); r.after(3*s, true, 1) },
		"moved to past":  func(r *rig) { r.in(s); r.in(-s); r.after(0, true, 0); r.after(2*s, true, 0) },
		"cleared":        func(r *rig) { r.in(s); r.Set(time.Time{}); r.after(2*s, false, 0); r.in(s); r.after(s, true, 1) },
		"cleared late":   func(r *rig) { r.in(s); r.after(s, true, 1); r.Set(time.Time{}); r.after(0, false, 1) },
		"set again":      func(r *rig) { r.in(s); r.after(s, true, 1); r.in(s); r.after(0, false, 1); r.after(s, true, 2) },
		"stopped":        func(r *rig) { r.in(s); r.Stop(); r.after(2*s, false, 0) },
		"stopped late":   func(r *rig) { r.in(s); r.after(s, true, 1); r.Stop(); r.after(s, true, 1) },
		"far future":     func(r *rig) { r.Set(time.Unix(1<<40, 0)); r.after(time.Hour, false, 0) },
		"far past":       func(r *rig) { r.Set(time.Unix(-1<<40, 0)); r.after(0, true, 0) },
		"no OnPass":      func(r *rig) { r.OnPass = nil; r.in(s); r.after(s, true, 0) },
		"OnPass may Set": func(r *rig) { r.OnPass = func() { r.Set(time.Time{}) }; r.in(s); r.after(s, false, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &rig{t: t}
				r.OnPass = func() { r.calls.Add(1) }
				steps(r)
			})
		})
	}
}

func TestSetDoesNotAllocate(t *testing.T) {
	var d Deadline
	defer d.Stop()
	if n := testing.AllocsPerRun(100, func() { d.Set(time.Now().Add(time.Hour)) }); n != 0 {
		t.Errorf("%v allocations for each Set", n)
	}
}
