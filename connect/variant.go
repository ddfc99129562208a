//go:build linux

package connect

// maxVariants is more than the classes of traffic that a program has.
const maxVariants = 16

// Override is what a datagram has in place of the Config's. A TTL or Device of 0 is the Config's.
type Override struct {
	TOS, TTL uint8
	Priority uint32
	Device   int
}

// Variant returns a Table for the datagrams with these values. It is valid until the next
// call of any method of t, and needs no Close.
func (t *Table) Variant(o Override) *Table {
	if v := t.variants[o]; v != nil {
		return v
	}
	if t.variants == nil || len(t.variants) == maxVariants {
		t.variants = map[Override]*Table{}
	}
	cfg := t.cfg
	cfg.TOS, cfg.Priority = o.TOS, o.Priority
	if o.TTL != 0 {
		cfg.TTL4, cfg.TTL6 = o.TTL, o.TTL
		cfg.GroupTTL4, cfg.GroupTTL6 = o.TTL, o.TTL
		cfg.FixedTTL = true
	}
	if o.Device != 0 {
		cfg.Device, cfg.Interface = o.Device, o.Device
	}
	v := &Table{host: t.host, fast: t.fast, closed: t.closed}
	v.Reset(cfg)
	t.variants[o] = v
	return v
}
