//go:build linux

package netfilter

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/ruleset"
)

func unreadable(kind string, err error) string {
	switch {
	case errors.Is(err, unix.EPERM):
		return kind + " cannot be ruled out without CAP_NET_ADMIN"
	case errors.Is(err, ruleset.ErrTooLarge):
		return fmt.Sprintf("%s are not read, as %v", kind, err)
	}
	return fmt.Sprintf("%s cannot be ruled out (%v)", kind, err)
}

// facts are the readings that a State is made of.
type facts struct {
	complete   bool
	generation uint64

	events     uint64 // of nftables
	rules      *ruleset.Ruleset
	routes     *ruleset.Routes
	unread     string // why there are none
	nftCurrent bool   // no event has come since those two were read
	changing   bool   // one has, and no reading has been tried

	foreign string // what judges datagrams besides nftables
}

func (f *facts) state() State {
	s := State{Generation: f.generation, Rules: f.rules, Routes: f.routes, Changing: f.changing, Blind: cmp.Or(f.unread, f.foreign)}
	if s.Ruleset = s.Blind; s.Ruleset == "" && (f.rules != nil || f.changing) {
		s.Ruleset = "nftables rules"
	}
	return s
}

// readRuleset reads what is polled, and what an event has outdated.
func (w *Watcher) readRuleset() {
	err := w.host.Do(func() error {
		w.readNftables(w.subscribe())
		w.readRoutes()
		w.glancing.Lock()
		defer w.glancing.Unlock()
		w.legacy.open()
		w.programs.open()
		return nil
	})
	w.glance()
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && !w.facts.nftCurrent {
		w.facts.unread, w.facts.changing = unreadable("nftables rules", err), false
	}
	w.facts.complete = true
	w.publish()
}

// glance reads what nothing announces. It is cheap, and works from any namespace.
func (w *Watcher) glance() {
	w.glancing.Lock()
	defer w.glancing.Unlock()
	if w.closed {
		return
	}
	found := cmp.Or(w.legacy.read(w.host), w.programs.read())
	w.mu.Lock()
	defer w.mu.Unlock()
	if found == w.facts.foreign {
		return
	}
	w.facts.foreign = found
	if w.facts.complete {
		w.facts.generation++
		w.publish()
	}
}

// readNftables takes the reason, if there is one, why changes would go unheard.
func (w *Watcher) readNftables(unheard error) {
	w.mu.Lock()
	current, events := w.facts.nftCurrent, w.facts.events
	w.mu.Unlock()
	if current {
		return
	}
	var rules *ruleset.Ruleset
	err := unheard
	if err == nil {
		rules, err = readRules()
	}
	if errors.Is(err, unix.EPROTONOSUPPORT) { // the kernel has no nfnetlink
		err = nil
	}
	w.Sync()
	w.mu.Lock()
	defer w.mu.Unlock()
	f := &w.facts
	if f.events != events {
		wake(w.wakeRuleset)
		return
	}
	f.rules, f.unread = rules, ""
	f.nftCurrent, f.changing = err == nil || errors.Is(err, ruleset.ErrTooLarge), false
	if err != nil {
		f.unread = unreadable("nftables rules", err)
	}
}

func (w *Watcher) readRoutes() {
	w.mu.Lock()
	rules := w.facts.rules
	w.mu.Unlock()
	var routes *ruleset.Routes
	if rules != nil && rules.AsksRoutes() {
		routes = w.routes.read(w.host)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.facts.routes = routes
}

// readRules returns nil for rules that no datagram of the host's meets.
func readRules() (*ruleset.Ruleset, error) {
	messages, err := host.Whole(ruleset.Read)
	if err != nil {
		return nil, err
	}
	rules, err := ruleset.Parse(messages)
	if err != nil || rules.Empty() {
		return nil, err
	}
	return rules, nil
}

// nftablesChanged voids the rules until they are read again. It needs w.mu.
func (w *Watcher) nftablesChanged() {
	f := &w.facts
	if !f.changing {
		f.generation++
	}
	f.events++
	f.rules = nil
	f.nftCurrent, f.changing = false, true
	w.publish()
	wake(w.wakeRuleset)
}
