"""Classes whose annotations say what valid input is. `pydantic_core` validates and dumps them.

They read like pydantic's models, which we cannot afford: importing pydantic and building its classes would take a
third of the time to a first answer.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    NotRequired,
    Required,
    Self,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from pydantic_core import SchemaSerializer, SchemaValidator
from pydantic_core import core_schema as core

from appserver.support.casing import camel

_REQUIRED: Any = object()
_PLAIN = {
    Any: "any",
    object: "any",
    None: "none",
    NoneType: "none",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
}


class FieldInfo(NamedTuple):
    """What is declared of one field."""

    default: Any = _REQUIRED
    names: tuple[str, ...] = ()  # How input may spell it. Output has the first.
    description: str | None = None
    secret: bool = False  # Kept out of `repr`, and so out of logs.
    limits: tuple[tuple[str, float], ...] = ()
    annotation: Any = Any

    @property
    def required(self) -> bool:
        return self.default is _REQUIRED


def Field(
    default: Any = _REQUIRED,
    *,
    names: tuple[str, ...] = (),
    description: str | None = None,
    secret: bool = False,
    **limits: float,
) -> Any:
    """Stands as a default or in `Annotated`. The limits are `pydantic_core`'s, such as `ge` and `min_length`."""
    return FieldInfo(default, names, description, secret, tuple(limits.items()))


class BeforeValidator(NamedTuple):
    """In `Annotated`: sees the raw input, and returns it or raises ValueError."""

    check: Callable[[Any], Any]


class AfterValidator(NamedTuple):
    """In `Annotated`: sees the valid value, and returns it or raises ValueError."""

    check: Callable[[Any], Any]


class Discriminator(NamedTuple):
    """In `Annotated`: the member whose literal value tells a union's TypedDicts apart."""

    member: str


class ModelOptions(NamedTuple):
    """Given as keywords of a `class` statement, and inherited."""

    strict: bool = True  # If not, "5" passes for 5.
    camel_case: bool = False
    extra: Literal["ignore", "allow", "forbid"] = "ignore"


@dataclass_transform(kw_only_default=True)
class Model:
    """Each instance has been validated, and has its own copy of each default."""

    # `pydantic_core` sets these.
    __slots__ = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")

    __pydantic_extra__: dict[str, Any] | None
    __pydantic_fields_set__: set[str]

    model_fields: ClassVar[dict[str, FieldInfo]] = {}
    model_options: ClassVar[ModelOptions] = ModelOptions()

    def __init_subclass__(cls, **options: Any) -> None:
        cls.model_options = cls.model_options._replace(**options)
        bases = [base for base in reversed(cls.__bases__) if issubclass(base, Model)]
        cls.model_fields = {name: field for base in bases for name, field in base.model_fields.items()}
        for name, annotation in inspect.get_annotations(cls).items():
            if ClassVar not in (annotation, get_origin(annotation)):
                given = vars(cls).get(name, _REQUIRED)
                field = given if isinstance(given, FieldInfo) else FieldInfo(given)
                names = field.names or (camel(name) if cls.model_options.camel_case else name,)
                cls.model_fields[name] = field._replace(names=names, annotation=annotation)

    def __init__(self, /, **values: Any) -> None:
        validator(type(self)).validate_python(values, self_instance=self, by_name=True)

    @classmethod
    def model_validate(cls, raw: object) -> Self:
        """Raises `pydantic_core.ValidationError`."""
        made: Self = validator(cls).validate_python(raw)
        return made

    @property
    def model_fields_set(self) -> set[str]:
        """The fields that the input gave."""
        return self.__pydantic_fields_set__

    @property
    def model_extra(self) -> dict[str, Any] | None:
        """What the input gave besides, under `extra="allow"`."""
        return self.__pydantic_extra__

    def model_copy(self, update: Mapping[str, Any]) -> Self:
        """The new values are not validated."""
        made = copy.copy(self)
        vars(made).update(update)
        made.__pydantic_fields_set__ = self.model_fields_set | update.keys()
        return made

    def model_dump(self, **options: Any) -> dict[str, Any]:
        dumped: dict[str, Any] = _serializer(type(self)).to_python(self, **options)
        return dumped

    __hash__: ClassVar[Any] = None

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (vars(self), self.model_extra) == (vars(other), other.model_extra)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name, field in self.model_fields.items() if not field.secret)
        return f"{type(self).__name__}({', '.join(shown)})"


@cache
def validator(kind: Any) -> SchemaValidator:
    return SchemaValidator(schema_of(kind), {"strict": True})


@cache
def _serializer(kind: Any) -> SchemaSerializer:
    return SchemaSerializer(schema_of(kind))


def schema_of(kind: Any, strict: bool = True) -> Any:
    """The core schema of an annotation."""
    origin, members = get_origin(kind), get_args(kind)
    if origin is Annotated:
        schema = schema_of(members[0], strict)
        for mark in members[1:]:
            schema = _marked(schema, mark)
        return schema
    if origin in (Required, NotRequired):
        return schema_of(members[0], strict)
    if origin in (Union, UnionType):
        choices = [schema_of(member, strict) for member in members if member is not NoneType]
        schema = core.union_schema(choices) if len(choices) > 1 else choices[0]
        return core.nullable_schema(schema) if NoneType in members else schema
    if origin is Literal:
        return core.literal_schema(list(members))
    if origin is list:
        return core.list_schema(schema_of(members[0], strict))
    if origin is dict:
        return core.dict_schema(schema_of(members[0], strict), schema_of(members[1], strict))
    if kind in _PLAIN:
        return {"type": _PLAIN[kind]}
    if is_typeddict(kind):
        return _typed_dict(kind, strict)
    if origin is None and issubclass(kind, Model):
        return _model(kind)
    raise TypeError(f"{kind} cannot be validated")


def _marked(schema: Any, mark: object) -> Any:
    match mark:
        case BeforeValidator(check):
            return core.no_info_before_validator_function(check, schema)
        case AfterValidator(check):
            return core.no_info_after_validator_function(check, schema)
        case Discriminator(member):
            tagged = {tag: one for one in schema["choices"] for tag in one["fields"][member]["schema"]["expected"]}
            return core.tagged_union_schema(tagged, member)
        case FieldInfo(limits=limits) if schema["type"] == "nullable":
            return core.nullable_schema(schema["schema"] | dict(limits))
        case FieldInfo(limits=limits):
            return schema | dict(limits)
    raise TypeError(f"{mark} means nothing in `Annotated`")


@cache
def _typed_dict(kind: Any, strict: bool) -> Any:
    fields = {
        name: core.typed_dict_field(schema_of(member, strict), required=name in kind.__required_keys__)
        for name, member in get_type_hints(kind, include_extras=True).items()
    }
    return core.typed_dict_schema(fields, cls=kind, ref=_ref(kind), config={"strict": strict})


@cache
def _model(kind: type[Model]) -> Any:
    fields, options = {}, kind.model_options
    for name, field in kind.model_fields.items():
        schema = _marked(schema_of(field.annotation, options.strict), field)
        if not field.required:
            schema = core.with_default_schema(schema, default=field.default)
        spellings: Any = [[spelling] for spelling in field.names]
        fields[name] = core.model_field(schema, validation_alias=spellings, serialization_alias=field.names[0])
    config = core.CoreConfig(strict=options.strict, extra_fields_behavior=options.extra)
    return core.model_schema(kind, core.model_fields_schema(fields), ref=_ref(kind), config=config)


def _ref(kind: type) -> str:
    """Names its definition in a JSON Schema."""
    return f"{kind.__module__}.{kind.__name__}:{id(kind)}"
