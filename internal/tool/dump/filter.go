package dump

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Filter reports whether a datagram is wanted.
type Filter func(src, dst netip.AddrPort) bool

// ParseFilter reads the part of tcpdump's language that speaks of hosts and ports. As
// there, "and" and "or" bind alike, from the left. Without words it returns nil.
func ParseFilter(text string) (Filter, error) {
	spaced := strings.NewReplacer("(", " ( ", ")", " ) ", "!", " not ", "&&", " and ", "||", " or ").Replace(text)
	p := parser{strings.Fields(strings.ToLower(spaced))}
	if len(p.words) == 0 {
		return nil, nil
	}
	f, err := p.expression()
	if err == nil && len(p.words) > 0 {
		err = p.expected(`"and" or "or"`)
	}
	if err != nil {
		return nil, fmt.Errorf("the filter %w: write it as in 'host 198.18.0.2 and not dst port 9000'", err)
	}
	return f, nil
}

type parser struct{ words []string }

// take consumes the next word if it is one of these, and returns it.
func (p *parser) take(options ...string) string {
	if len(p.words) == 0 || !slices.Contains(options, p.words[0]) {
		return ""
	}
	word := p.words[0]
	p.words = p.words[1:]
	return word
}

func (p *parser) expected(what string) error {
	if len(p.words) == 0 {
		return errors.New("ends where it needs " + what)
	}
	return fmt.Errorf("has %q where it needs %s", p.words[0], what)
}

func (p *parser) expression() (Filter, error) {
	f, err := p.term()
	for err == nil {
		operator := p.take("and", "or")
		if operator == "" {
			break
		}
		left := f
		var right Filter
		right, err = p.term()
		f = func(src, dst netip.AddrPort) bool {
			if operator == "and" {
				return left(src, dst) && right(src, dst)
			}
			return left(src, dst) || right(src, dst)
		}
	}
	return f, err
}

func (p *parser) term() (Filter, error) {
	switch p.take("not", "(", "udp") {
	case "not":
		f, err := p.term()
		return func(src, dst netip.AddrPort) bool { return !f(src, dst) }, err
	case "(":
		f, err := p.expression()
		if err == nil && p.take(")") == "" {
			err = p.expected(`")"`)
		}
		return f, err
	case "udp": // which every record is
		if len(p.words) == 0 || slices.Contains([]string{"and", "or", ")"}, p.words[0]) {
			return func(_, _ netip.AddrPort) bool { return true }, nil
		}
	}
	side := p.take("src", "dst")
	is, err := p.end(side != "")
	return func(src, dst netip.AddrPort) bool { return side != "dst" && is(src) || side != "src" && is(dst) }, err
}

// end reads what one end of a datagram has to be. After a side, "host" may be left out.
func (p *parser) end(sided bool) (func(netip.AddrPort) bool, error) {
	kind := p.take("host", "port")
	if kind == "" && !sided {
		return nil, p.expected(`"host" or "port"`)
	}
	var value string
	if len(p.words) > 0 {
		value = p.words[0]
	}
	if kind == "port" {
		port, err := strconv.ParseUint(value, 10, 16)
		if err != nil {
			return nil, p.expected("a port from 0 to 65535")
		}
		p.take(value)
		return func(a netip.AddrPort) bool { return a.Port() == uint16(port) }, nil
	}
	host, err := netip.ParseAddr(value)
	if err != nil {
		return nil, p.expected("an IP address")
	}
	p.take(value)
	host = host.Unmap().WithZone("")
	return func(a netip.AddrPort) bool { return a.Addr() == host }, nil
}

// passes applies f to a pcap record. An endpoint makes its headers up, without options.
func (f Filter) passes(record []byte) bool {
	const recordHeader = 16
	if f == nil || len(record) <= recordHeader {
		return true
	}
	ip := record[recordHeader:]
	at, size := 12, 4 // of the source address, which the destination and the ports follow
	if ip[0]>>4 == 6 {
		at, size = 8, 16
	}
	if len(ip) < at+2*size+4 {
		return false
	}
	end := func(i int) netip.AddrPort {
		addr, _ := netip.AddrFromSlice(ip[at+i*size:][:size])
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(ip[at+2*size+2*i:]))
	}
	return f(end(0), end(1))
}
