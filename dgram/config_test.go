package dgram_test

import (
	"bytes"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// opening is one way to open an endpoint in A, with a socket in B for its peer.
type opening struct {
	*testing.T
	call string
	pair *testenv.Pair
	peer netip.AddrPort
}

func (o opening) try(c dgram.Config) (e *dgram.Endpoint, err error) {
	h, local := o.pair.A.Host, nettest.IPv4.Addr(o.pair.A, 0)
	open := func() (*dgram.Endpoint, error) { return c.Listen(o.Context(), "udp", local.String()) }
	switch o.call {
	case "Dial":
		open = func() (*dgram.Endpoint, error) { return c.Dial(o.Context(), "udp", o.peer.String()) }
	case "Adopt":
		conn := nettest.ListenUDP(o, h, local)
		open = func() (*dgram.Endpoint, error) { return c.Adopt(o.Context(), conn) }
	}
	err = h.Do(func() (err error) {
		e, err = open()
		return err
	})
	if err == nil {
		o.Cleanup(func() { _ = e.Abort() }) // the test may have closed it
	}
	return e, err
}

func (o opening) open(c dgram.Config) *dgram.Endpoint {
	o.Helper()
	e, err := o.try(c)
	nettest.Check(o, err)
	nettest.Until(o, "the rings", func() bool { return c.Path != dgram.PathXDP || e.Info().Path == dgram.PathXDP })
	nettest.Check(o, e.SetDeadline(time.Now().Add(nettest.Patience)))
	return e
}

func (o opening) refuses(c dgram.Config, field string) {
	o.Helper()
	if _, err := o.try(c); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), field) {
		o.Errorf("got %v, want an EINVAL that names %s", err, field)
	}
}

func (o opening) remarks(c dgram.Config, word string) {
	o.Helper()
	if info := o.open(c).Info(); !strings.Contains(info.Reason, word) {
		o.Errorf("%+v does not name %s", info, word)
	}
}

func (o opening) setsOption(c dgram.Config, level, name, want int) {
	o.Helper()
	nettest.Check(o, o.open(c).Control(func(fd uintptr) {
		if got, err := unix.GetsockoptInt(int(fd), level, name); got != want {
			o.Errorf("the option is %d, %v; want %d", got, err, want)
		}
	}))
}

// ofTheRings checks a field that PathKernel has no use for.
func ofTheRings(c dgram.Config) func(opening, string) {
	c.Path = dgram.PathKernel
	return func(o opening, field string) { o.remarks(c, field) }
}

// ofTheInterface also checks that an endpoint says when an earlier one overrules the field.
func ofTheInterface(c dgram.Config) func(opening, string) {
	return func(o opening, field string) {
		ofTheRings(c)(o, field)
		o.open(dgram.Config{Path: dgram.PathXDP})
		later := c
		later.Path = dgram.PathXDP
		o.remarks(later, "Config."+field)
	}
}

func ofFraming(c dgram.Config) func(opening, string) {
	return func(o opening, field string) { o.refuses(c, field) }
}

// fields show for each field of Config its effect, a refusal or a remark.
var fields = map[string]func(o opening, field string){
	"Path": func(o opening, _ string) { o.open(dgram.Config{Path: dgram.PathXDP}) },
	"Interface": func(o opening, _ string) {
		e := o.open(dgram.Config{Interface: o.pair.A.Name})
		nettest.Until(o, "the rings", func() bool { return e.Info().Path == dgram.PathXDP })
	},
	"LocalAddr": func(o opening, field string) {
		c := dgram.Config{LocalAddr: nettest.IPv4.Addr(o.pair.A, 1234)}
		if o.call != "Dial" {
			o.refuses(c, field)
		} else if got := nettest.AddrPort(o.open(c).LocalAddr()); got != c.LocalAddr {
			o.Errorf("bound to %v", got)
		}
	},
	"Firewall": ofTheRings(dgram.Config{Firewall: dgram.FirewallBypass}),
	"ReusePort": func(o opening, _ string) {
		o.setsOption(dgram.Config{ReusePort: true}, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
	},
	"SoleMember": func(o opening, field string) {
		o.refuses(dgram.Config{SoleMember: true}, field)
		c := dgram.Config{SoleMember: true, Interface: o.pair.A.Name}
		o.setsOption(c, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, o.pair.A.Index)
		if o.call == "Adopt" {
			o.remarks(c, field)
		}
	},
	"Timestamps": func(o opening, _ string) {
		e := o.open(dgram.Config{Timestamps: true})
		_, err := e.SendTo(nil, o.peer, 0)
		nettest.Check(o, err)
		_, err = e.Recv(func(m dgram.Message) {
			if m.Time().IsZero() {
				o.Error("the datagram has no time")
			}
		})
		nettest.Check(o, err)
	},
	"Pin": ofTheRings(dgram.Config{Pin: "/sys/fs/bpf/unused"}),
	"Inspect": func(o opening, _ string) {
		o.open(dgram.Config{Inspect: true})
		if sockets := nettest.Shell(o, o.pair.A.Host, "cat /proc/net/unix"); !strings.Contains(sockets, "xdpfab") {
			o.Errorf("nothing listens:\n%s", sockets)
		}
	},
	"BusyPoll": ofTheRings(dgram.Config{BusyPoll: true}),
	"Coalesce": func(o opening, _ string) { o.refuses(dgram.Config{Coalesce: true, Framed: true}, "Coalesce") },
	"MaxDelay": func(o opening, _ string) {
		e := o.open(dgram.Config{MaxDelay: -1})
		_, err := e.SendTo(nil, o.peer, dgram.More)
		nettest.Check(o, err)
		time.Sleep(20 * time.Millisecond)
		if s := e.Stats(); s.Transmitted != 0 {
			o.Errorf("the datagram left unflushed: %+v", s)
		}
	},
	"Framed": func(o opening, _ string) {
		if plain, framed := o.open(dgram.Config{}).Info(), o.open(dgram.Config{Framed: true}).Info(); framed.MaxPayload >= plain.MaxPayload {
			o.Errorf("the header takes no room: %+v", framed)
		}
	},
	"Pack":           ofFraming(dgram.Config{Pack: true}),
	"ConfirmTimeout": ofFraming(dgram.Config{ConfirmTimeout: time.Second}),
	"KeepAlive":      ofFraming(dgram.Config{KeepAlive: time.Second}),
	"Queues":         ofTheInterface(dgram.Config{Queues: 1}),
	"RxRing": func(o opening, _ string) {
		const ring, bytesEach = 65536, 2 * 2048 // the kernel doubles what is set
		o.setsOption(dgram.Config{Path: dgram.PathKernel, RxRing: ring}, unix.SOL_SOCKET, unix.SO_RCVBUF, ring*bytesEach)
	},
	"TxRing":        ofTheRings(dgram.Config{TxRing: 64}),
	"Endpoints":     ofTheInterface(dgram.Config{Endpoints: 20}),
	"NoZeroCopy":    ofTheRings(dgram.Config{NoZeroCopy: true}),
	"TrustZeroCopy": ofTheRings(dgram.Config{TrustZeroCopy: true}),
	"Completions": func(o opening, _ string) {
		e := o.open(dgram.Config{Completions: 1})
		_, err := e.SendTo(nil, o.peer, dgram.TransmitComplete)
		nettest.Check(o, err)
		if _, err = e.SendTo(nil, o.peer, dgram.TransmitComplete); !errors.Is(err, dgram.ErrCompletionsFull) {
			o.Errorf("got %v, want ErrCompletionsFull", err)
		}
		dgramtest.Completions(o, e, 1)
	},
	"Mark": func(o opening, _ string) { o.setsOption(dgram.Config{Mark: 7}, unix.SOL_SOCKET, unix.SO_MARK, 7) },
	"TOS":  func(o opening, _ string) { o.setsOption(dgram.Config{TOS: 0xb8}, unix.SOL_IP, unix.IP_TOS, 0xb8) },
	"TTL":  func(o opening, _ string) { o.setsOption(dgram.Config{TTL: 9}, unix.SOL_IP, unix.IP_TTL, 9) },
	"DontFragment": func(o opening, _ string) {
		if _, err := o.open(dgram.Config{DontFragment: true}).WriteToUDPAddrPort(make([]byte, 2000), o.peer); !errors.Is(err, syscall.EMSGSIZE) {
			o.Errorf("got %v, want EMSGSIZE", err)
		}
	},
	"Capture": func(o opening, _ string) {
		var file bytes.Buffer
		e := o.open(dgram.Config{Capture: &file, Linger: nettest.Patience})
		_, err := e.SendTo([]byte("captured"), o.peer, 0)
		nettest.Check(o, errors.Join(err, e.Close()))
		if !strings.Contains(file.String(), "captured") {
			o.Errorf("the capture is %q", &file)
		}
	},
}

func TestNoFieldOfConfigIsIgnoredWithoutAWord(t *testing.T) {
	// These show only in how long a call takes, and do not depend on the way of opening.
	timing := []string{"Spin", "Linger"}
	for field := range reflect.TypeFor[dgram.Config]().Fields() {
		check := fields[field.Name]
		if check == nil {
			if !slices.Contains(timing, field.Name) {
				t.Errorf("Config.%s has no check", field.Name)
			}
			continue
		}
		for _, call := range []string{"Dial", "Listen", "Adopt"} {
			t.Run(field.Name+"/"+call, func(t *testing.T) {
				p := nettest.Pair(t, testenv.Options{Queues: 2})
				check(opening{t, call, p, nettest.Echo(t, p.B.Host, nettest.IPv4.Addr(p.B, 9000))}, field.Name)
			})
		}
	}
}
