package main

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
)

// firewall is a stateful ruleset: its input chain accepts what conntrack knows, and
// drops other datagrams from the ports that were blocked.
type firewall struct {
	bench
	input *nftables.Chain
}

func (b bench) newFirewall(t testing.TB) firewall {
	t.Helper()
	table := &nftables.Table{Name: "filter", Family: nftables.TableFamilyINet}
	f := firewall{b, &nftables.Chain{
		Name: "input", Table: table, Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
	}}
	f.change(t, func(c *nftables.Conn) {
		c.AddTable(table)
		c.AddRule(&nftables.Rule{Table: table, Chain: c.AddChain(f.input), Exprs: []expr.Any{
			&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
			&expr.Cmp{Register: 1, Data: binary.NativeEndian.AppendUint32(nil, expr.CtStateBitESTABLISHED)},
			&expr.Verdict{Kind: expr.VerdictAccept},
		}})
	})
	t.Cleanup(func() { f.change(t, func(c *nftables.Conn) { c.DelTable(table) }) })
	return f
}

func (f firewall) change(t testing.TB, edit func(*nftables.Conn)) {
	t.Helper()
	nettest.Check(t, f.link.Host.Do(func() error {
		c := new(nftables.Conn)
		edit(c)
		return c.Flush()
	}))
}

// block drops what comes from peer's port, ahead of the other rules.
func (f firewall) block(t testing.TB, peer net.PacketConn) {
	t.Helper()
	f.change(t, func(c *nftables.Conn) {
		c.InsertRule(&nftables.Rule{Table: f.input.Table, Chain: f.input, Exprs: []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Register: 1, Data: []byte{unix.IPPROTO_UDP}},
			&expr.Payload{Base: expr.PayloadBaseTransportHeader, Len: 2, DestRegister: 1},
			&expr.Cmp{Register: 1, Data: binary.BigEndian.AppendUint16(nil, nettest.AddrPort(peer.LocalAddr()).Port())},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	})
}

// hears reports whether e gets a datagram that peer sends now.
func hears(t testing.TB, e *dgram.Endpoint, peer net.PacketConn) bool {
	t.Helper()
	_, err := peer.WriteTo([]byte("probe"), e.LocalAddr())
	nettest.Check(t, errors.Join(err, e.SetReadDeadline(time.Now().Add(time.Second))))
	if _, _, err = e.ReadFrom(make([]byte, 8)); !errors.Is(err, os.ErrDeadlineExceeded) {
		nettest.Check(t, err)
	}
	return err == nil
}

func (b bench) testFirewall(t *testing.T) {
	b.awaitLink(t)
	wall, obeying := b.newFirewall(t), b.config
	b.config.Firewall = dgram.FirewallBypass
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		peer := b.peer(t, f)
		e := dgramtest.Dial(t, b.link.Host, obeying, nettest.AddrPort(peer.LocalAddr()))
		b.awaitRings(t, e, peer)
		wall.block(t, peer)
		nettest.Until(t, "the new rule holds", func() bool { return !hears(t, e, peer) })

		// No flow is admitted that the ruleset has always refused, unless it is bypassed.
		if hears(t, dgramtest.Listen(t, b.link.Host, obeying, b.local(f)), peer) {
			t.Error("a listener got what the firewall drops")
		}
		bypassing := dgramtest.Listen(t, b.link.Host, b.config, b.local(f))
		b.receiveFast(t, bypassing, peer, span(1, 8, 1))
	})
}
