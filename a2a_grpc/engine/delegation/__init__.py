"""`Turn.delegate`: a child task on another agent, which is relayed, canceled with its parent, and rejoined."""
