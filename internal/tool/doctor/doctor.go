// Package doctor predicts which path an endpoint of this process would get,
// and says how to get a better one. It attaches nothing and changes nothing.
package doctor

import (
	"fmt"
	"slices"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/host/device"
)

// Status grades a finding.
type Status string

// The grades.
const (
	OK   Status = "ok"
	Warn Status = "warn" // AF_XDP works with a limit, or may not work
	Fail Status = "fail" // it rules AF_XDP out
)

// Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"` // a command, if one would help

	holder string // see Verdict
}

func finding(check string, status Status, format string, args ...any) Finding {
	return Finding{Check: check, Status: status, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// Report has what holds for the whole process, and a verdict for each interface.
type Report struct {
	Host       []Finding `json:"host"`
	Interfaces []Verdict `json:"interfaces"`
}

// Verdict is the path that an endpoint would get on one interface.
type Verdict struct {
	Interface string    `json:"interface"`
	Path      string    `json:"path"`
	Reason    string    `json:"reason,omitempty"` // for the kernel path
	Holder    string    `json:"holder,omitempty"` // the running xdpfab process, if that is the only reason
	Findings  []Finding `json:"findings"`
}

// Examine checks the named interface, or all but lo if name is empty. Unless port is 0,
// it also checks what the firewall does to a server on that port.
func Examine(name string, port uint16) (Report, error) {
	interfaces, err := device.List(name)
	if err != nil {
		return Report{}, err
	}
	p, err := thisProcess()
	if err != nil {
		return Report{}, err
	}
	wall, err := openFirewall()
	if err != nil {
		return Report{}, err
	}
	defer wall.close()
	r := Report{Host: append(p.findings(), wall.findings()...), Interfaces: []Verdict{}}
	for _, i := range interfaces {
		if i.Loopback && name == "" {
			continue
		}
		v := Verdict{Interface: i.Name, Path: dgram.PathXDP.String(), Findings: slices.Concat(examineInterface(i, p), wall.checkLink(i, port))}
		for _, f := range slices.Concat(v.Findings, r.Host) {
			if f.holder != "" {
				v.Path, v.Reason = dgram.PathKernel.String(), f.Detail
				v.Holder = f.holder
			}
			if f.Status == Fail {
				v.Path, v.Reason = dgram.PathKernel.String(), f.Detail
				v.Holder = ""
				break
			}
		}
		r.Interfaces = append(r.Interfaces, v)
	}
	return r, nil
}

// Fast reports whether any of the interfaces would get AF_XDP, or has it in use.
func (r Report) Fast() bool {
	return slices.ContainsFunc(r.Interfaces, func(v Verdict) bool { return v.Path == dgram.PathXDP.String() || v.Holder != "" })
}
