"""Parsing hand-written YAML, with no implicit type conversion and no duplicate keys."""

from typing import Any

import yaml

from preflab.errors import PreflabError

_MAX_NODE_COUNT = 200_000


class _StringLoader(yaml.SafeLoader):
    """Scalars stay strings until a setting validates them, so `no`, `007` and `1e-5` are not converted wrongly."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        """Count the nodes first, since a few aliases can expand to billions of values, or form a cycle."""
        stack = [node]
        node_count = 1
        while stack:
            match stack.pop():
                case yaml.MappingNode(value=pairs):
                    children = [*pair for pair in pairs]
                case yaml.SequenceNode(value=children):
                    pass
                case _:
                    continue
            node_count += len(children)
            if node_count > _MAX_NODE_COUNT:
                raise yaml.YAMLError(f"it contains itself through an alias, or has over {_MAX_NODE_COUNT:,} values")
            stack += children
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in keys:
                raise yaml.MarkedYAMLError(problem=f"'{key}' is given twice", problem_mark=key_node.start_mark)
            keys.add(key)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, source_name: str) -> Any:
    try:
        return yaml.load(text, _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise PreflabError(f"{source_name}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise PreflabError(f"{source_name} is not valid YAML ({error}).") from None
