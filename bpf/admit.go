package bpf

import (
	"errors"
	"fmt"
	"net/netip"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/bpfclock"
	"github.com/xdpfab/xdpfab/internal/packet"
)

const (
	maxFlows = 1 << 16
	// An admission with less than lapseMargin left may end before it is replaced.
	lapseMargin = 100 * time.Millisecond
)

// admission is the struct of that name in maps.h.
type admission struct{ Until, Epoch, Fresh uint64 }

// Admit lets the Gated rules of base redirect one flow, whose local is the address
// in its datagrams, for as long as lasts. Admitting a flow again replaces its time.
//
// The table holds 65,536 flows, and then forgets about the least recently used: each
// CPU keeps its last admissions apart. The first call makes the table, and waits for
// the kernel.
func (p *Program) Admit(base int, vlan uint16, local, peer netip.AddrPort, lasts time.Duration) error {
	local, peer = packet.Bare(local), packet.Bare(peer)
	now, err := bpfclock.Now()
	if err != nil {
		return fmt.Errorf("admit flow: %w", err)
	}
	if !local.IsValid() || !peer.IsValid() || local.Addr().Is4() != peer.Addr().Is4() || vlan > maxVLAN {
		return fmt.Errorf("admit flow: %v to %v on VLAN %d is no flow: %w", peer, local, vlan, unix.EINVAL)
	}
	// The epoch is read first, so that a Revoke during this call wins.
	a := admission{Until: now + uint64(max(lasts, 0)), Fresh: 1}
	var hasTable bool
	err = p.under(&p.mu, "admit flow", func() (err error) {
		hasTable = p.flows != nil
		a.Epoch, err = p.openEpoch(base)
		return err
	})
	if err == nil && !hasTable {
		err = p.under(&p.slowMu, "admit flow", p.makeFlows)
	}
	if err != nil {
		return err
	}
	key := flowKey(local, peer, vlan)
	key.Base = uint32(base)
	return p.under(&p.mu, "admit flow", func() error {
		var old admission
		if p.flows.Lookup(&key, &old) == nil && old.Epoch == a.Epoch && old.Until > now+uint64(lapseMargin) {
			a.Fresh = old.Fresh
		}
		return p.flows.Put(&key, &a)
	})
}

// Revoke ends all admissions of base at once. So does the removal of its last rule.
func (p *Program) Revoke(base int) error {
	return p.locked("revoke flows", func() error {
		if err := p.checkBase(base); err != nil {
			return err
		}
		return p.revoke(base)
	})
}

func (p *Program) revoke(base int) error {
	b := p.base(base)
	if !b.admitted {
		return nil
	}
	if err := p.objs.Epochs.Put(uint32(base), b.epoch+1); err != nil {
		return err
	}
	b.epoch, b.admitted = b.epoch+1, false
	return nil
}

// openEpoch returns the epoch for a new admission. A pinned map may still hold an
// earlier owner's.
func (p *Program) openEpoch(base int) (epoch uint64, err error) {
	if err := p.checkBase(base); err != nil {
		return 0, err
	}
	b := p.base(base)
	if !b.admitted {
		err = p.objs.Epochs.Put(uint32(base), b.epoch)
		b.admitted = err == nil
	}
	return b.epoch, err
}

func (p *Program) checkBase(base int) error {
	if base < 0 || base >= p.sockets() {
		return fmt.Errorf("base %d lies outside the %d sockets: %w", base, p.sockets(), unix.EINVAL)
	}
	return nil
}

// makeFlows needs slowMu.
func (p *Program) makeFlows() error {
	if p.flows != nil {
		return nil
	}
	table, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "admissions", Type: ebpf.LRUHash, MaxEntries: maxFlows,
		KeySize: uint32(unsafe.Sizeof(steerFlowKey{})), ValueSize: uint32(unsafe.Sizeof(admission{})),
	})
	if err != nil {
		return err
	}
	if err := p.objs.Flows.Put(uint32(0), table); err != nil {
		return errors.Join(err, table.Close())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flows = table
	return nil
}
