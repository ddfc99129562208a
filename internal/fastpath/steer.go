package fastpath

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/sources"
)

// Steer makes the program send this lease what arrives for mac and one of
// locals, from peer unless that is zero, and nothing else. Call it again when
// the host changes. What it fails to steer stays with the kernel.
func (l *Lease) Steer(mac [6]byte, locals []netip.AddrPort, peer netip.AddrPort) error {
	p := l.port
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(locals) > 0 {
		if err := l.screen(); err != nil {
			l.unsteer(nil)
			return err
		}
	}
	l.unsteer(locals)
	maxFrame, _ := p.maxFrames()
	var failures error
	for _, local := range locals {
		rule := bpf.Rule{
			Local: local, Peer: peer, MAC: mac, VLAN: l.vlan,
			Base: l.slot * p.stride, Queues: len(l.RX), MaxFrame: maxFrame,
		}
		if slices.Contains(l.rules, rule) {
			continue
		}
		if err := p.program.Steer(rule); err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		l.rules = append(slices.DeleteFunc(l.rules, func(r bpf.Rule) bool { return r.Local == local }), rule)
	}
	return failures
}

func (l *Lease) unsteer(except []netip.AddrPort) {
	l.rules = slices.DeleteFunc(l.rules, func(r bpf.Rule) bool {
		return !slices.Contains(except, r.Local) && l.port.program.Unsteer(r.Local, l.vlan) == nil
	})
}

// screen leaves to the kernel the sources that it would refuse. The first lease
// to hear of a change does it for all.
func (l *Lease) screen() error {
	p := l.port
	if w, ok := p.screened[l.vlan]; ok && w.Holds() {
		return nil
	}
	watch := host.NewWatch(&p.host.Epoch)
	return p.host.Do(func() error {
		verdicts, err := sources.For(l.link)
		if err == nil {
			err = p.program.SetSources(l.vlan, verdicts)
		}
		if err == nil {
			p.screened[l.vlan] = watch
		}
		return err
	})
}
