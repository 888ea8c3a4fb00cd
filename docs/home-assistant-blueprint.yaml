blueprint:
  name: tabcap alert with its picture
  description: Tells a phone of a camera's events, each with its picture.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    camera_event:
      name: Camera
      description: The Event entity of a camera that tabcap watches.
      selector:
        entity:
          filter:
            integration: mqtt
            domain: event
    phone:
      name: Phone
      description: The action that notifies it, such as notify.mobile_app_my_phone.
      selector:
        text:
    kinds:
      name: Events
      default: [left, removed, camera_lost, view_lost, disk_full]
      selector:
        select:
          multiple: true
          custom_value: true
          options: [left, removed, parked, departed, stayed, passed, camera_lost, view_lost, view_changed, disk_full]
    zones:
      name: Zones
      description: Only things in these zones. Leave it empty for the whole picture.
      default: []
      selector:
        text:
          multiple: true

mode: queued
max: 100

triggers:
  - trigger: state
    entity_id: !input camera_event

variables:
  kinds: !input kinds
  zones: !input zones
  event: "{{ dict(trigger.to_state.attributes) if trigger.to_state else {} }}"
  picture: "{{ device_entities(device_id(trigger.entity_id)) | select('match', 'image[.]') | first | default('') }}"

conditions:
  # After a restart, the entity comes back with its last event.
  - "{{ trigger.from_state is not none and trigger.from_state.state != 'unavailable' }}"
  - "{{ event.get('event_type') in kinds and event.get('id') != trigger.from_state.attributes.get('id') }}"
  - "{{ not zones or not event.category or event.zones | select('in', zones) | list | count > 0 }}"

actions:
  - action: !input phone
    data:
      title: "{{ event.camera | string }}"
      message: >-
        {{ as_local(as_datetime(event.start_timestamp)).strftime('%H:%M') }}
        {{ event.label }}{{ ' (' ~ event.zones | join(', ') ~ ')' if event.zones else '' }}
      data: >-
        {{ dict(tag=event.camera ~ ' ' ~ event.id, **({'image': '/api/image_proxy/' ~ picture} if event.has_picture else {})) }}
