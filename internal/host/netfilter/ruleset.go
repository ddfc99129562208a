//go:build linux

package netfilter

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// finding is what one kind of ruleset amounts to. The zero value is none.
type finding struct {
	what       string
	unsure     bool // it could not be read, so everything below is assumed
	ipv4, ipv6 bool // it has netfilter hooks of that family
	nat        bool
	marker     string // names an output chain that has datagrams routed again after it changes them
	redirects  bool   // it may change a send's destination, and conntrack would not show it
}

func assumed(what string) finding {
	return finding{what: what, unsure: true, ipv4: true, ipv6: true, nat: true, marker: what}
}

func unreadable(kind string, err error) finding {
	if errors.Is(err, unix.EPERM) {
		return assumed(kind + " that cannot be ruled out without CAP_NET_ADMIN")
	}
	return assumed(fmt.Sprintf("%s that cannot be ruled out (%v)", kind, err))
}

// facts are the readings that a State is made of.
type facts struct {
	complete              bool
	nft, legacy, programs finding
	generation            uint64
	blind                 string

	nftCurrent bool // no event has come since nft was read
}

// all merges the findings. One that is sure gives the name.
func (f *facts) all() (sum finding) {
	for _, one := range []finding{f.nft, f.legacy, f.programs} {
		if one.what != "" && (sum.what == "" || sum.unsure && !one.unsure) {
			sum.what, sum.unsure = one.what, one.unsure
		}
		sum.ipv4, sum.ipv6 = sum.ipv4 || one.ipv4, sum.ipv6 || one.ipv6
		sum.nat = sum.nat || one.nat
		sum.marker = cmp.Or(sum.marker, one.marker)
		sum.redirects = sum.redirects || one.redirects
	}
	return sum
}

// published is a State, but for what the routing rules add to it.
type published struct {
	State
	marker string // see finding
}

func (f *facts) state() published {
	all := f.all()
	s := published{State{Ruleset: all.what, Generation: f.generation, Reroutes: all.redirects}, all.marker}
	if all.redirects {
		s.Rerouter = f.programs.what
	}
	if all.ipv4 || all.ipv6 {
		s.Blind = f.blind
	}
	return s
}

// replace stores a finding that no event has announced.
func (f *facts) replace(old *finding, now finding) {
	if f.complete && *old != now {
		f.generation++
	}
	*old = now
}

func (w *Watcher) findings() finding {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.facts.all()
}

// NAT reports whether a NAT chain or table was found. It never waits.
func (w *Watcher) NAT() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.facts.nft.nat && !w.facts.nft.unsure || w.facts.legacy.nat && !w.facts.legacy.unsure
}

// readRuleset reads what is polled, and what an event has outdated.
func (w *Watcher) readRuleset() {
	err := w.host.Do(func() error {
		w.readNftables(w.subscribe())
		w.legacy.open()
		w.rereadLegacy()
		w.readPrograms()
		return nil
	})
	if err != nil {
		w.rereadLegacy()
	}
	blind := ""
	if all := w.findings(); all.ipv4 || all.ipv6 {
		blind = w.conntrack.blind()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && !w.facts.nftCurrent {
		w.facts.nft = unreadable("nftables chains", err)
	}
	w.facts.blind, w.facts.complete = blind, true
	w.publish()
}

// readNftables takes the reason, if there is one, why changes would go unheard.
func (w *Watcher) readNftables(unheard error) {
	w.mu.Lock()
	current, generation := w.facts.nftCurrent, w.facts.generation
	w.mu.Unlock()
	if current {
		return
	}
	found, err := finding{}, unheard
	if err == nil {
		found, err = baseChains()
	}
	// These are the answers of a kernel without nfnetlink, and without nftables.
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) {
		err = nil
	}
	if err != nil {
		found = unreadable("nftables chains", err)
	}
	w.Sync()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.facts.generation == generation {
		w.facts.nft, w.facts.nftCurrent = found, err == nil
	} else {
		wake(w.wakeRuleset)
	}
}

func baseChains() (found finding, err error) {
	chains, err := new(nftables.Conn).ListChains()
	for _, c := range chains {
		// ARP is the kernel's on either path.
		if c.Hooknum == nil || c.Table == nil || c.Table.Family == nftables.TableFamilyARP {
			continue
		}
		found.what = "nftables base chains"
		found.ipv4 = found.ipv4 || c.Table.Family != nftables.TableFamilyIPv6
		found.ipv6 = found.ipv6 || c.Table.Family != nftables.TableFamilyIPv4
		found.nat = found.nat || c.Type == nftables.ChainTypeNAT
		if c.Type == nftables.ChainTypeRoute && found.marker == "" {
			found.marker = fmt.Sprintf("the chain %q of table %q", c.Name, c.Table.Name)
		}
	}
	return found, err
}

// nftablesChanged assumes the worst until the chains are read again. It needs w.mu.
func (w *Watcher) nftablesChanged() {
	f := &w.facts
	f.generation++
	f.nft, f.nftCurrent = assumed(cmp.Or(f.nft.what, "nftables rules that are being changed")), false
	w.publish()
	wake(w.wakeRuleset)
}
