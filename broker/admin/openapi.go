package admin

import (
	"cmp"
	"encoding"
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"time"
)

// The parts of an OpenAPI 3.1 document that the API needs.
type (
	document struct {
		OpenAPI    string                          `json:"openapi"`
		Info       map[string]string               `json:"info"`
		Security   []map[string][]string           `json:"security"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components components                      `json:"components"`
	}
	components struct {
		Schemas         map[string]*schema           `json:"schemas"`
		SecuritySchemes map[string]map[string]string `json:"securitySchemes"`
	}
	operation struct {
		ID         string                `json:"operationId"`
		Summary    string                `json:"summary"`
		Security   []map[string][]string `json:"security,omitzero"`
		Parameters []parameter           `json:"parameters,omitempty"`
		Body       *body                 `json:"requestBody,omitempty"`
		Responses  map[string]*body      `json:"responses"`
	}
	parameter struct {
		Name     string  `json:"name"`
		In       string  `json:"in"`
		Required bool    `json:"required,omitempty"`
		Schema   *schema `json:"schema"`
	}
	body struct {
		Description string                        `json:"description,omitempty"`
		Content     map[string]map[string]*schema `json:"content"`
	}
	schema struct {
		Ref         string             `json:"$ref,omitempty"`
		Type        string             `json:"type,omitempty"`
		Format      string             `json:"format,omitempty"`
		Description string             `json:"description,omitempty"`
		Items       *schema            `json:"items,omitempty"`
		Values      *schema            `json:"additionalProperties,omitempty"`
		Properties  map[string]*schema `json:"properties,omitempty"`
		Required    []string           `json:"required,omitempty"`
	}
)

func (s *Server) routeDescription() {
	HandleStream[None](s, Op{Path: "openapi.json", Summary: "Describe this API", open: true}, func(w http.ResponseWriter, _ *Request, _ None) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", " ")
		return encoder.Encode(s.describe())
	})
}

func (s *Server) describe() *document {
	d := &document{
		OpenAPI: "3.1.0", Info: map[string]string{"title": "Weir's management API", "version": s.Version},
		Security: []map[string][]string{{"login": {}}, {"session": {}}, {"certificate": {}}}, Paths: map[string]map[string]operation{},
		Components: components{map[string]*schema{}, map[string]map[string]string{
			"login": {"type": "http", "scheme": "basic"}, "session": {"type": "http", "scheme": "bearer"}, "certificate": {"type": "mutualTLS"},
		}},
	}
	for _, r := range s.routes {
		method, op := "get", operation{ID: r.Path, Summary: r.Summary, Responses: map[string]*body{
			"200":     d.body("The answer", r.Gives, r.answer),
			"default": d.body("Why it failed", "", reflect.TypeFor[Failure]()),
		}}
		if r.open {
			op.Security = []map[string][]string{}
		}
		if r.Changes || r.request == reflect.TypeFor[LoginRequest]() {
			if method, op.Body = "post", d.body("", "", r.request); r.Takes != "" {
				op.Body = d.body("", r.Takes, reflect.TypeFor[Message]())
			}
		}
		for _, f := range fieldsOf(r.request) {
			if method == "get" || r.Takes != "" {
				op.Parameters = append(op.Parameters, parameter{f.Name, "query", isRequired(f), d.field(f)})
			}
		}
		d.Paths[Prefix+r.Path] = map[string]operation{method: op}
	}
	return d
}

func (d *document) body(description, mediaType string, t reflect.Type) *body {
	return &body{description, map[string]map[string]*schema{cmp.Or(mediaType, "application/json"): {"schema": d.schema(t)}}}
}

func isRequired(f reflect.StructField) bool { return !strings.Contains(f.Tag.Get("json"), ",omit") }

func (d *document) field(f reflect.StructField) *schema {
	s := d.schema(f.Type)
	s.Description = f.Tag.Get("doc")
	return s
}

func (d *document) schema(t reflect.Type) *schema {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return d.schema(t.Elem())
	case t == reflect.TypeFor[time.Time]():
		return &schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[[]byte]():
		return &schema{Type: "string", Format: "byte"}
	case kind == reflect.String, t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return &schema{Type: "string"}
	case kind == reflect.Bool:
		return &schema{Type: "boolean"}
	case kind == reflect.Float64:
		return &schema{Type: "number"}
	case kind == reflect.Slice, kind == reflect.Array:
		return &schema{Type: "array", Items: d.schema(t.Elem())}
	case kind == reflect.Map:
		return &schema{Type: "object", Values: d.schema(t.Elem())}
	case kind != reflect.Struct:
		return &schema{Type: "integer"}
	}
	// Listing[weir/broker.QueueStatus] is broker.QueueStatusListing.
	name := t.String()
	if outer, inner, generic := strings.Cut(t.Name(), "["); generic {
		name = strings.TrimSuffix(inner[strings.LastIndex(inner, "/")+1:], "]") + outer
	}
	if d.Components.Schemas[name] == nil {
		object := &schema{Type: "object", Properties: map[string]*schema{}}
		d.Components.Schemas[name] = object
		for _, f := range fieldsOf(t) {
			if object.Properties[f.Name] = d.field(f); isRequired(f) {
				object.Required = append(object.Required, f.Name)
			}
		}
	}
	return &schema{Ref: "#/components/schemas/" + name}
}
