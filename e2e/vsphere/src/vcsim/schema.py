"""Checks SOAP requests against VMware's schema, which pyvmomi carries as type tables.

Each line of standard input is a JSON array of a request's SOAPAction header and its body. Each line of
standard output is a JSON array of that request's violations. A violation never quotes a value.
"""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

from pyVmomi import VmomiSupport

# pyvmomi builds its classes at run time, so nothing is known about them statically.
tables: Any = VmomiSupport

VIM = "urn:vim25"
XSD = "http://www.w3.org/2001/XMLSchema"
XSI_TYPE = "{http://www.w3.org/2001/XMLSchema-instance}type"
BODY = "{http://schemas.xmlsoap.org/soap/envelope/}Body"
INTEGER_BITS = {"byte": 8, "short": 16, "int": 32, "long": 64}


def split_tag(element: Element) -> tuple[str, str]:
    """Returns the element's namespace and its local name."""
    namespace, _, name = element.tag.rpartition("}")
    return namespace.removeprefix("{"), name


def is_valid_text(text: str, type_: Any) -> bool:
    name = tables.GetWsdlName(type_)
    if issubclass(type_, tables.Enum):
        return text in type_.values
    if name in INTEGER_BITS:
        limit: int = 2 ** (INTEGER_BITS[name] - 1)
        return re.fullmatch(r"[+-]?[0-9]+", text) is not None and -limit <= int(text) < limit
    return name != "boolean" or text in ("true", "false", "1", "0")


@dataclass(frozen=True)
class Schema:
    """One version of one API. Each `check_` method yields violations, prefixed with the path `at`."""

    namespace: str
    version: str

    def has(self, version: str) -> bool:
        return bool(tables.IsChildVersion(self.version, version))

    def lookup(self, name: str) -> Any:
        """Returns the type with this name, or None."""
        prefix, _, name = name.rpartition(":")
        for namespace in [XSD] if prefix == "xsd" else [self.namespace, VIM]:
            try:
                return tables.GetWsdlType(namespace, name)
            except KeyError:
                continue
        return None

    def check_version(self, at: str, since: str) -> Iterator[str]:
        if not self.has(since):
            yield f"{at} needs {tables.GetVersionNamespace(since)}, which is newer than the SOAPAction"

    def check_call(self, call: Element) -> Iterator[str]:
        namespace, name = split_tag(call)
        try:
            method = tables.GetWsdlMethod(self.namespace, name).info
        except KeyError:
            method = None
        if method is None or namespace != self.namespace:
            yield f"{name} in {namespace} is not a method of {self.namespace}"
            return
        yield from self.check_version(name, method.version)
        this = tables.Object(name="_this", type=method.type, version=self.version, flags=0)
        yield from self.check_fields(name, call, [this, *method.params])

    def check_fields(self, at: str, parent: Element, fields: list[Any]) -> Iterator[str]:
        by_name = {field.name: field for field in fields}
        names = [split_tag(child)[1] for child in parent]
        if (parent.text or "").strip():
            yield f"{at} must hold elements, not text"
        known = [name for name in names if name in by_name]
        if known != sorted(known, key=list(by_name).index):
            yield f"{at} must have the order {', '.join(name for name in by_name if name in known)}"
        for field in fields:
            count = names.count(field.name)
            if count == 0 and not field.flags & tables.F_OPTIONAL and self.has(field.version):
                yield f"{at}/{field.name} is required"
            if count > 1 and not issubclass(field.type, list):
                yield f"{at}/{field.name} may occur only once"
        for name, child in zip(names, parent, strict=True):
            if name not in by_name or split_tag(child)[0] not in (self.namespace, VIM):
                yield f"{at}/{name} is not in the schema"
                continue
            field = by_name[name]
            yield from self.check_version(f"{at}/{name}", field.version)
            yield from self.check_value(f"{at}/{name}", child, getattr(field.type, "Item", field.type))

    def check_value(self, at: str, element: Element, declared: Any) -> Iterator[str]:
        name = element.get(XSI_TYPE)
        if name == "ManagedObjectReference" or issubclass(declared, tables.ManagedObject):
            name = element.get("type")
            if not name or not element.text:
                yield f"{at} must be a reference with a type and an ID"
                return
        actual = self.lookup(name) if name else declared
        if actual is object:
            yield f"{at} needs an xsi:type"
        elif actual is None or not issubclass(actual, declared):
            yield f"{at} must be of the type {tables.GetWsdlName(declared)}, not {name}"
        elif issubclass(actual, tables.DataObject):
            yield from self.check_version(at, actual._version)
            yield from self.check_fields(at, element, actual._GetPropertyList())
            yield from self.check_search(at, element, tables.GetWsdlName(actual))
        elif len(element) > 0 or not is_valid_text(element.text or "", actual):
            yield f"{at} is not a valid {tables.GetWsdlName(actual)}"

    def check_search(self, at: str, spec: Element, type_name: str) -> Iterator[str]:
        """Checks the names in a property collector's search, which are plain strings to the schema."""
        if type_name in ("PropertySpec", "TraversalSpec"):
            for path in spec.findall("{*}pathSet") + spec.findall("{*}path"):
                yield from self.check_property(at, spec.findtext("{*}type", ""), path.text or "")
        if type_name == "PropertyFilterSpec":
            selects = spec.findall(".//{*}selectSet")
            defined = Counter(it.findtext("{*}name") for it in selects if it.find("{*}path") is not None)
            for name in {it.findtext("{*}name", "") for it in selects} - {""}:
                if defined[name] != 1:
                    yield f"{at} must define the traversal {name} exactly once"

    def check_property(self, at: str, owner: str, path: str) -> Iterator[str]:
        type_ = self.lookup(owner)
        for name in path.split("."):
            properties: list[Any] = getattr(type_, "_GetPropertyList", list)()
            found = next((each for each in properties if each.name == name), None)
            if found is None:
                yield f"{at} names {path}, which is not a property of {owner}"
                return
            yield from self.check_version(f"the property {path}", found.version)
            type_ = found.type


def violations(action: str, body: str) -> list[str]:
    api = action.strip('"')
    version = tables.versionMap.get(api.removeprefix("urn:"))
    if version is None:
        return [f"the SOAPAction {action} is not a version of the API"]
    try:
        (call,) = fromstring(body).findall(f"{BODY}/*")
    except (ParseError, ValueError):
        return ["the body is not a SOAP envelope with one call"]
    return list(Schema(api.partition("/")[0], version).check_call(call))


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(violations(*json.loads(line))), flush=True)
