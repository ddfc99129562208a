package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"

	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/units"
)

// panel is a bar chart with a linear scale of its own, from zero.
type panel struct {
	title, unit string
	cells       []cell
}

const perSecond = "messages a second, more is better"

// panels fill two columns, row by row.
var panels = []panel{
	{"A stream of 64-1200 B, unpaced", perSecond, among(mixedStream, "mmsg", "mmsg-poll", "raw")},
	{"A stream of 1200 B, unpaced", perSecond, among(stream("auto", quic), "gso")},
	{"Round trip, 64 B", "median in µs, less is better", among(roundTrip("auto"), "udp", "udp-spin")},
	{"A ReadFrom and WriteTo server, 64 in flight", perSecond, among(coalescing, "udp")},
}

// among lists c, and the same work on other transports.
func among(c cell, others ...string) []cell {
	list := []cell{c}
	for _, name := range others {
		list = append(list, c.on(name))
	}
	return list
}

// Measures in pixels.
const (
	margin, panelWidth      = 20, 440
	labelWidth, barWidth    = 140, 220
	headingHeight, barPitch = 46, 23
	barHeight, panelGap     = 16, 22
)

const (
	ours, theirs, limit = "#1f6feb", "#8c959f", "#b6d4fe"
	ink, faint          = "#1f2328", "#59636e"
)

func color(c cell) string {
	switch c.transport {
	case "raw":
		return limit
	case "auto":
		return ours
	}
	return theirs
}

// label names a cell for a reader who has not seen the page.
func label(c cell) string {
	if c.coalesce {
		return "xdpfab, Coalesce"
	}
	return map[string]string{
		"auto": "xdpfab", "udp": "net.UDPConn", "udp-spin": "spinning socket", "mmsg": "sendmmsg",
		"mmsg-poll": "sendmmsg, polling", "gso": "GSO and GRO", "raw": "bare rings",
	}[c.transport]
}

type canvas struct{ bytes.Buffer }

func (c *canvas) text(x, y float64, fill, attrs, s string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" fill="%s" %s>%s</text>`+"\n", x, y, fill, attrs, html.EscapeString(s))
}

func (c *canvas) rect(x, y, w, h float64, fill string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", x, y, w, h, fill)
}

// draw returns the height that the panel took.
func (p panel) draw(c *canvas, x, y float64, f figures) float64 {
	c.text(x, y+14, ink, `font-size="14" font-weight="bold"`, p.title)
	c.text(x, y+32, faint, "", p.unit)
	p.cells = slices.DeleteFunc(slices.Clone(p.cells), func(one cell) bool { return len(f[one]) == 0 })
	var most float64
	for _, one := range p.cells {
		most = max(most, perf.Quantile(f.values(one), 0.75))
	}
	left := x + labelWidth
	for i, one := range p.cells {
		top := y + headingHeight + float64(i*barPitch)
		at := func(q float64) float64 { return barWidth * perf.Quantile(f.values(one), q) / most }
		value := units.SI(perf.Median(f.values(one)))
		if one.test == agent.Latency {
			value += " µs"
		}
		c.text(left-8, top+12, ink, `text-anchor="end"`, label(one))
		c.rect(left, top, at(0.5), barHeight, color(one))
		c.rect(left+at(0.25), top+barHeight/2-0.75, at(0.75)-at(0.25), 1.5, ink)
		c.text(left+at(0.75)+6, top+12, ink, "", value)
	}
	return float64(headingHeight + len(p.cells)*barPitch + panelGap)
}

// chart draws the report as SVG, on a background of its own for dark pages.
func (r report) chart() []byte {
	var c canvas
	f, y := r.figures, float64(margin)
	for pair := range slices.Chunk(panels, 2) {
		var height float64
		for i, p := range pair {
			height = max(height, p.draw(&c, float64(margin+i*panelWidth), y, f))
		}
		y += height
	}
	x := float64(margin)
	for _, key := range [][2]string{{ours, "xdpfab"}, {theirs, "kernel sockets"}, {limit, "bare AF_XDP rings"}} {
		c.rect(x, y, 12, 12, key[0])
		c.text(x+18, y+10, ink, "", key[1])
		x += 40 + 7*float64(len(key[1]))
	}
	c.rect(x, y+5, 20, 1.5, ink)
	c.text(x+26, y+10, ink, "", "middle half of the rounds")
	c.text(margin, y+32, faint, `font-size="11"`, r.method())

	width, height := 2*panelWidth+margin, y+32+margin
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%g" viewBox="0 0 %[1]d %[2]g" role="img" font-family="Helvetica, Arial, sans-serif" font-size="12">
<title>Rates and round trips of xdpfab beside kernel sockets</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
%s</svg>
`, width, height, c.Bytes())
}
