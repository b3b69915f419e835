"""How far a session's prepared model has been written."""

from __future__ import annotations

from dataflow.prepared.archive import Archive, SourceFile
from dataflow.prepared.contents import Contents
from dataflow.prepared.digests import Digester
from dataflow.prepared.identity import ModelIdentity
from tensor_map.process.releasing import WeakMembers


class Progress:
    """What the file holds so far. `seconds` is how long this process took over what it lacks."""

    def __init__(
        self,
        identity: ModelIdentity,
        archive: Archive | None = None,
        contents: Contents | None = None,
    ) -> None:
        self.identity = identity
        self.archive = archive
        self.contents = contents
        self.seconds = 0.0
        #: Until the session has one, there is nothing to write.
        self.has_planner = archive is None
        #: For a first write: the model's files as they were loaded, and what took their digests.
        self.sources: tuple[Digester, list[SourceFile]] | None = None
        self.written: WeakMembers[object] = WeakMembers()  # tables planned here


class TooSlowError(Exception):
    """To go on writing would delay the exit by more than a later start gains."""
