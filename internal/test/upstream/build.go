//go:build linux

package main

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

var (
	//go:embed testdata/net.go.txt
	netAddition string
	//go:embed testdata/hook.go.txt
	hook string
)

// openers are the first statements of the functions of package net that open a UDPConn.
var openers = map[string]string{
	"ListenPacket/lc":     `if standsIn(network) && lc.Control == nil { return asPacketConn(openStandIn(network, address, "", false)) }`,
	"DialContext/d":       `if standsIn(network) { return asConn(openStandIn(network, addressOf(d.LocalAddr), address, true)) }`,
	"ListenUDP/":          `if standsIn(network) { return openStandIn(network, addressOf(laddr), "", false) }`,
	"ListenMulticastUDP/": `if standsIn(network) { return openStandIn(network, groupOn(ifi, gaddr), "", false) }`,
	"DialUDP/":            `if standsIn(network) { return openStandIn(network, addressOf(laddr), addressOf(raddr), true) }`,
}

// workshop builds test binaries in a temporary folder.
type workshop struct {
	folder, net, xnet string
}

func goTool(args ...string) (string, error) {
	cmd := exec.Command("go", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), err
}

func newWorkshop(folder string) (*workshop, error) {
	root, noRoot := goTool("env", "GOROOT")
	xnet, err := goTool("list", "-m", "-f", "{{.Dir}}", "golang.org/x/net")
	if err := errors.Join(noRoot, err); err != nil {
		return nil, err
	}
	w := &workshop{folder, filepath.Join(root, "src", "net"), filepath.Join(folder, "xnet")}
	return w, errors.Join(w.overlayNet(), w.copyXNet(xnet))
}

func (w *workshop) path(name string) string { return filepath.Join(w.folder, name) }

func (w *workshop) write(name, text string) error {
	return os.WriteFile(w.path(name), []byte(text), 0o600)
}

// overlayNet makes a UDPConn pass its calls to a stand-in, if it has one.
func (w *workshop) overlayNet() error {
	files := map[string]string{"standin.go": netAddition, "standin_test.go": strings.Replace(hook, "PACKAGE", "net", 1)}
	for _, name := range []string{"net.go", "dial.go", "udpsock.go"} {
		text, err := addPrologues(filepath.Join(w.net, name))
		if err != nil {
			return err
		}
		files[name] = strings.Replace(text, "type conn struct {\n\tfd *netFD", "type conn struct {\n\tfd *netFD; standIn Conn", 1)
	}
	// Other files of the package make a conn without naming its field.
	others, err := filepath.Glob(filepath.Join(w.net, "*.go"))
	for _, path := range others {
		text, failure := os.ReadFile(path)
		err = errors.Join(err, failure)
		if name := filepath.Base(path); files[name] == "" && strings.Contains(string(text), "conn{fd}") {
			files[name] = string(text)
		}
	}
	replace := map[string]string{}
	for name, text := range files {
		replace[filepath.Join(w.net, name)] = w.path(name)
		err = errors.Join(err, w.write(name, strings.ReplaceAll(text, "conn{fd}", "conn{fd: fd}")))
	}
	overlay, failure := json.Marshal(map[string]map[string]string{"Replace": replace})
	return errors.Join(err, failure, w.write("overlay.json", string(overlay)))
}

// functions returns a file's text, and its functions. Their positions count from 1.
func functions(path string) (text string, all []*ast.FuncDecl, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", nil, err
	}
	file, err := parser.ParseFile(token.NewFileSet(), path, data, parser.SkipObjectResolution)
	if err != nil {
		return "", nil, err
	}
	for _, d := range file.Decls {
		if fn, ok := d.(*ast.FuncDecl); ok && fn.Body != nil {
			all = append(all, fn)
		}
	}
	return string(data), all, nil
}

func source(text string, n ast.Node) string { return text[n.Pos()-1 : n.End()-1] }

func addPrologues(path string) (string, error) {
	text, all, err := functions(path)
	for _, fn := range slices.Backward(all) {
		text = text[:fn.Body.Lbrace] + prologue(text, fn) + text[fn.Body.Lbrace:]
	}
	return text, err
}

func prologue(text string, fn *ast.FuncDecl) string {
	var receiver, kind string
	if fn.Recv != nil && len(fn.Recv.List[0].Names) > 0 {
		receiver, kind = fn.Recv.List[0].Names[0].Name, source(text, fn.Recv.List[0].Type)
	}
	if kind != "*conn" && kind != "*UDPConn" || !fn.Name.IsExported() {
		return openers[fn.Name.Name+"/"+receiver]
	}
	var args []string
	for _, field := range fn.Type.Params.List {
		for _, name := range field.Names {
			args = append(args, name.Name)
		}
	}
	signature := text[fn.Name.Pos()-1 : fn.Type.End()-1]
	return fmt.Sprintf("if c != nil && c.standIn != nil { return c.standIn.(interface{ %s }).%s(%s) }", signature, fn.Name.Name, strings.Join(args, ", "))
}

// copyXNet is needed as an overlay may not reach into the module cache.
func (w *workshop) copyXNet(from string) error {
	mod, err := goTool("env", "GOMOD")
	requirements, noMod := os.ReadFile(mod)
	sums, noSums := os.ReadFile(filepath.Join(filepath.Dir(mod), "go.sum"))
	return errors.Join(err, noMod, noSums, os.CopyFS(w.xnet, os.DirFS(from)),
		w.write("xnet/ipv4/standin_test.go", strings.Replace(hook, "PACKAGE", "ipv4", 1)),
		w.write("xnet/ipv6/standin_test.go", strings.Replace(hook, "PACKAGE", "ipv6", 1)),
		w.write("with.mod", fmt.Sprintf("%s\nreplace golang.org/x/net => %q\n", requirements, w.xnet)),
		w.write("with.sum", string(sums)))
}

// build returns the path of a package's test binary.
func (w *workshop) build(pkg string) (string, error) {
	binary := w.path(filepath.Base(pkg) + ".test")
	_, err := goTool("test", "-c", "-vet=off", "-trimpath", "-overlay", w.path("overlay.json"), "-modfile", w.path("with.mod"), "-o", binary, pkg)
	return binary, err
}
