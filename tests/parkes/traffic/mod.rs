//! Events, journeys and plug-ins.
